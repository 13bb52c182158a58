"""The controls that the widgets which list layers have in common."""

from typing import Any

import traitlets

from autograd_lab.analysis.training.fates import as_format
from autograd_lab.base.arguments import whole_number


class FormatAndDepth(traitlets.HasTraits):
    """`format` is kept by its name, which the browser can read. `depth` folds nested layers."""

    format = traitlets.Any(None).tag(sync=True)
    depth = traitlets.Any(None).tag(sync=True)

    @traitlets.validate("format")
    def _check_format(self, proposal: Any) -> str | None:
        return None if proposal.value is None else as_format(proposal.value).name

    @traitlets.validate("depth")
    def _check_depth(self, proposal: Any) -> int | None:
        return None if proposal.value is None else whole_number("depth", proposal.value, least=1)
