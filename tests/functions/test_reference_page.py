import autograd_lab.numpy as anp
from tests.functions.reference_page import PAGE, current_page


def test_the_list_of_functions_is_current():
    page = PAGE.read_text(encoding="utf-8")
    assert page == current_page(), "Run `python -m tests.functions.reference_page`."
    for name in {*anp.__all__, *anp.linalg.__all__} - {"linalg", "LinAlgError"}:
        assert f"`{name}(" in page or f"`{name}`" in page
