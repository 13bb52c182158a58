"""A finding's edits, applied to the file, cure the fault."""

import subprocess
import sys

import numpy as np
import pytest

import autograd_lab as al
from tests.diagnosis.scripts import apply, diagnosed, findings_in_a_new_process, write

MIXED = 'with precision.policy_scope(precision.Policy("mixed_float16", loss_scale=128)):'
BATCH = """
        model.compile("adam", "mse")
        subject = model, (300 * rng.normal(size=(8, 8))).astype("f"), np.ones((8, 1), "f")
"""
CASES = {
    ("overflow", "in a subclassed model"): f"""
        class Net(nn.Model):
            def __init__(self):
                super().__init__()
                self.hidden, self.head = nn.Dense(16), nn.Dense(1)

            def call(self, x):
                h = self.hidden(x)
                return self.head(h / anp.sqrt(anp.mean(h * h, axis=-1, keepdims=True)))  # !

        {MIXED}
            model = Net(){BATCH}""",
    ("overflow", "at an operator layer"): f"""
        {MIXED}
            inputs = nn.Input((8,))
            gated = nn.Dense(8)(inputs) * nn.Dense(8)(inputs)  # !
            model = nn.Model(inputs, nn.Dense(1)(nn.LayerNormalization()(gated))){BATCH}""",
    ("overflow", "in a layer of a Sequential"): f"""
        {MIXED}
            large = nn.initializers.RandomNormal(stddev=100)
            model = nn.Sequential([
                nn.Dense(8, kernel_initializer=large,),  # !
                nn.LayerNormalization(),
                nn.Dense(1),
            ]){BATCH}""",
    ("overflow", "in a layer that a model calls"): f"""
        class Net(nn.Model):
            def __init__(self):
                super().__init__()
                self.first = nn.Dense(8, kernel_initializer=nn.initializers.Constant(90))

            def call(self, x):
                h = self.first(x)  # !
                return anp.mean(h / 1e5, axis=-1, keepdims=True)

        {MIXED}
            model = Net(){BATCH}""",
    ("overflow", "at a weight's product"): f"""
        class Scores(nn.Layer):
            def build(self, shape):
                self.w = self.add_weight("w", (8, 1), nn.initializers.Constant(90))

            def call(self, x):
                return (x @ self.w) / 1e5  # !

        {MIXED}
            model = nn.Sequential([Scores()]){BATCH}""",
    ("overflow", "in a train_step with a tape"): f"""
        class Penalised(nn.Sequential):
            def train_step(self, data):
                x, y = data
                with al.GradientTape() as tape:
                    out = self(x / 30, training=True)
                    penalty = anp.sum((out * 20) ** 2) / 1e6  # !
                    loss = self.optimizer.get_scaled_loss(penalty.astype("float32"))
                weights = self.trainable_variables
                gradients = self.optimizer.get_unscaled_gradients(tape.gradient(loss, weights))
                self.optimizer.apply_gradients(zip(gradients, weights))
                return {{"loss": penalty}}

        {MIXED}
            model = Penalised([nn.Input((8,)), nn.Dense(4)]){BATCH}""",
    ("overflow", "under autocast"): """
        def step(q, k):
            with precision.autocast("float16"):
                scores = (q  # !
                          @ k.T)
                return anp.mean(scores.astype("float32") / 4096)

        subject = step, *rng.uniform(30, 50, size=(2, 4, 64)).astype("f")
        options = {"loss_scale": 1024}
    """,
    ("overflow", "in a layer under autocast"): """
        dense = nn.Dense(2, kernel_initializer="ones")

        def step(x):
            with precision.autocast("float16"):
                y = dense(x)  # !
            return anp.mean(y.astype("float32") / 4096)

        subject = step, np.full((2, 8), 9000, "f")
        options = {"loss_scale": 256}
    """,
    ("overflow", "behind a clamp"): """
        def loss(q):
            scores = q @ q.T  # !
            return anp.clip(scores, -64504, 64504).astype("float32").mean() / 1000

        subject = loss, np.full((4, 64), 40, "float16")
    """,
    ("overflow", "across two functions and after an é"): """
        def squared(é, params): return é * params["gain"] * é  # !

        def loss(x, params):
            return (x / anp.sqrt(anp.concatenate([squared(x, params), x]).mean()))[0]

        subject = loss, np.float16([300, 1]), {"gain": np.float16([1, 2])}
    """,
    ("overflow", "whose dtype is asked for"): """
        def loss(x):
            size = anp.sqrt((x * x).sum())  # !
            return (x / size * anp.ones(2, size.dtype))[1]

        subject = loss, np.float16([300, 100])
    """,
    ("overflow", "in a forward pass alone"): """
        def normalise(x, *, epsilon):
            return {"unit": x / anp.sqrt(anp.sum(x * x, axis=-1, keepdims=True) + epsilon)}  # !

        subject = normalise, np.float16([[300, 400], [1, 2]])
        options = {"kwargs": {"epsilon": 1e-3}}
    """,
    ("overflow", "in a generator that Python sums"): """
        ws = [al.Variable(np.full(100, 30, "float16")) for _ in range(3)]
        subject = (lambda: 1e-4 * sum(anp.sum(w**2) for w in ws),)  # !
    """,
    ("overflow", "in Python's sum of a list"): """
        def loss(xs):
            terms = [0.0, *[x * x for x in xs]]
            return sum(terms) / 4 * xs[0]  # !

        subject = loss, [np.float16(0.5), *[np.float16(150)] * 3]
    """,
    ("overflow", "in a list that is joined"): """
        def loss(x):
            heads = [anp.exp(x * gain) for gain in (1, 2)]  # !
            return anp.log(anp.concatenate(heads).sum())

        subject = loss, np.float16([6, 5])
    """,
    ("overflow", "in a layer that is given **options"): f"""
        def dense(units, **options):
            return nn.Dense(units, **options)  # !

        {MIXED}
            large = dense(8, kernel_initializer=nn.initializers.RandomNormal(stddev=100))
            model = nn.Sequential([large, nn.LayerNormalization(), nn.Dense(1)]){BATCH}""",
    ("overflow", "in a subclass of a layer of ours"): f"""
        class Large(nn.Dense):
            def __init__(self):
                super().__init__(8, kernel_initializer=nn.initializers.RandomNormal(0, 100))  # !

        {MIXED}
            model = nn.Sequential([Large(), nn.LayerNormalization(), nn.Dense(1)]){BATCH}""",
    ("lost_precision", "of positions that are made narrow"): """
        def loss(q):
            positions = anp.arange(2048, dtype=q.dtype)  # !
            return anp.mean((q - anp.sin(positions)) ** 2)

        subject = loss, al.constant(np.sin(np.arange(2048)) + 0.3, "bfloat16")
    """,
    ("lost_precision", "of ids in a narrow constant"): """
        table = al.Variable(rng.normal(size=(3000, 4)).astype("f"))

        def loss():
            ids = al.constant([301, 777, 1501, 2051], "bfloat16")  # !
            return anp.mean(table[ids.astype("int32")] ** 2)

        subject = (loss,)
    """,
    ("lost_precision", "in a layer norm with two causes"): """
        class Norm(nn.Layer):
            def call(self, x):
                mean = x.mean(-1, keepdims=True)  # !
                variance = (x * x).mean(-1, keepdims=True) - mean * mean  # !
                return (x - mean) / anp.sqrt(anp.maximum(variance, 0) + 1e-5)

        with precision.policy_scope("mixed_bfloat16"):
            model = nn.Sequential([Norm(), nn.Dense(1)])
        model.compile("adam", "mse")
        subject = model, 20 + rng.normal(size=(16, 16)), rng.normal(size=(16, 1))
    """,
    ("lost_update", "in a function that calls its optimizer"): """
        w = al.Variable([1.0, 2.0], "bfloat16")  # !
        optimizer = optimizers.SGD(1e-4)

        def train_step(x):
            with al.GradientTape() as tape:
                loss = anp.mean((x * w) ** 2)
            optimizer.apply_gradients(zip(tape.gradient(loss, [w]), [w]))

        subject = train_step, al.constant([1, 1], "bfloat16")
    """,
    ("lost_update", "of descent by hand"): """
        w = al.Variable([1.0, 2.0], "float16")

        def train_step(x):
            with al.GradientTape() as tape:
                loss = anp.tanh(x @ w)
            w.assign_sub(1e-4 * tape.gradient(loss, w))  # !
            return loss

        subject = train_step, np.float16([0.1, 0.2])
    """,
    ("underflow", "in an update rule of one's own"): """
        w = al.Variable([1.0, 2.0])

        def train_step(x):
            with al.GradientTape() as tape:
                loss = anp.sum(w.astype("float16") * x)
            g = tape.gradient(loss, w).astype("float16")
            w.assign_sub(0.1 * g / anp.sqrt(g * g))  # !

        subject = train_step, np.float16([1e-4, 0.5])
    """,
    ("underflow", "of squares"): """
        def loss(x):
            squares = x * x  # !
            return (x / anp.sqrt(squares.mean()))[0]

        subject = loss, np.float16([1e-4, 5e-5])
    """,
    ("nan", "behind a where"): """
        def loss(x):
            root = anp.sqrt(x)  # !
            return anp.where(x > 0, root, 0).sum()

        subject = loss, np.float32([-1, 0, 4])
    """,
    ("nan", "from rounding"): """
        def loss(x):
            variance = (x * x).mean() - x.mean() ** 2
            return anp.sqrt(variance)  # !

        subject = loss, np.float16([99.5, 100, 100.5])
    """,
    ("lost_precision", "of positions"): """
        def loss(q):
            positions = anp.arange(1024).astype("bfloat16")  # !
            return anp.mean((q * anp.cos(positions.astype("float32"))) ** 2)

        subject = loss, rng.normal(size=1024).astype("f")
    """,
    ("lost_precision", "of angles"): """
        speeds = al.constant(np.logspace(0, -2, 4), "bfloat16")

        def loss(q):
            positions = al.cast(np.arange(1024.0), dtype="bfloat16")  # !
            return anp.mean((q * anp.sin(positions[:, None] * speeds) - 1).astype("float32") ** 2)

        subject = loss, al.constant(rng.normal(size=(1024, 4)), "bfloat16")
    """,
    ("lost_precision", "of ids"): """
        table = al.Variable(rng.normal(size=(3000, 4)), "float32")
        ids = al.constant([2049, 2777, 5])

        def loss():
            features = ids.astype("float16")  # !
            return anp.mean(table[features.astype("int32")] ** 2)

        subject = (loss,)
    """,
    ("lost_precision", "of a variance"): """
        def loss(x):
            return anp.mean(x * x) - anp.mean(x) ** 2  # !

        subject = loss, np.arange(97, 105).astype("float16")
    """,
    ("lost_precision", "of a long product"): """
        def loss(rate):
            kept = anp.ones((), "bfloat16")
            for _ in range(300):
                kept = kept * (1 - rate)  # !
            return kept

        subject = loss, al.constant(0.0015, "bfloat16")
    """,
    ("lost_update", "of a weight"): f"""
        class Gain(nn.Layer):
            def build(self, shape):
                self.gain = self.add_weight("gain", (8,), "ones", dtype=self.compute_dtype)  # !

            def call(self, x):
                return x * self.gain

        {MIXED}
            model = nn.Sequential([Gain()])
        model.compile(optimizers.Adam(1e-4), "mse")
        subject = model, rng.normal(size=(8, 8)), rng.normal(size=(8, 8))
    """,
    ("lost_update", "under a policy"): """
        with precision.policy_scope("bfloat16"):
            model = nn.Sequential([nn.Dense(8), nn.Dense(8)])  # !
        model.compile(optimizers.Adam(1e-4), "mse")
        subject = model, rng.normal(size=(8, 8)), rng.normal(size=(8, 8))
    """,
    ("lost_update", "of a Variable"): """
        w = al.Variable(np.float16([1, 2]))  # !
        subject, options = (lambda: (w * w).sum(),), {"optimizer": optimizers.SGD(1e-5)}
    """,
    ("lost_update", "of an average"): """
        w = al.Variable(np.linspace(1.5, 2, 8), dtype="bfloat16")
        average = al.Variable(np.ones(8), dtype="bfloat16", trainable=False)

        def loss():
            average.assign(0.999 * average + 0.001 * w)  # !
            return anp.sum((w - average).astype("float32") ** 2)

        subject = (loss,)
    """,
    ("lost_update", "of an average that its layer casts"): """
        class Tracked(nn.Layer):
            def build(self, shape):
                self.mean = self.add_weight("mean", (), "ones", trainable=False)

            def call(self, x):
                self.mean.assign(self.mean + 0.001 * (x.mean() - self.mean))  # !
                return x

        layer = Tracked(dtype="mixed_bfloat16")
        subject = lambda x: layer(x).astype("float32").sum(), np.float32([1, 2])
    """,
    ("lost_update", "of a running total"): """
        def loss(x):
            total = x * 0
            for _ in range(600):
                total += x  # !
            return total

        subject = loss, al.constant(1.0, "bfloat16")
    """,
    ("disconnected", "by stop_gradient"): """
        w = al.Variable([1.0, 2.0])
        subject = (lambda: (2 * al.stop_gradient(w + 1)).sum(),)  # !
    """,
    ("disconnected", "by a floor division"): """
        w = al.Variable([3.0, 8.5])
        subject = (lambda: anp.sum((w // 2 - 1) ** 2),)  # !
    """,
    ("disconnected", "by rounding"): """
        w = al.Variable([0.3, 1.7])
        subject = (lambda: anp.sum(anp.round(w * 4) ** 2),)  # !
    """,
}


def mended(path, kind):
    (finding,) = diagnosed(path).findings
    assert (finding.kind, finding.filename) == (kind, str(path)), finding
    assert finding.source.endswith("# !"), finding
    assert finding.edits, finding
    assert finding.trial.after <= 0.1 < finding.trial.before
    apply(finding.edits)
    return finding


@pytest.mark.parametrize(("kind", "name"), CASES)
def test_the_edits_cure_the_fault(kind, name, tmp_path):
    path = write(tmp_path / "train.py", CASES[kind, name])
    mended(path, kind)
    assert not diagnosed(path).findings, path.read_text("utf-8")


@pytest.mark.parametrize(("kind", "name"), dict(reversed(CASES)).items())
def test_each_kind_is_gone_in_a_new_process(kind, name, tmp_path):
    path = write(tmp_path / "train.py", CASES[kind, name])
    mended(path, kind)
    assert findings_in_a_new_process(path) == []


def test_an_edit_touches_no_more_than_it_must(tmp_path):
    path = write(tmp_path / "train.py", CASES["overflow", "in a subclassed model"])
    (edit,) = diagnosed(path).findings[0].edits
    widened = 'anp.mean(h.astype("float32") * h, axis=-1, keepdims=True)'
    assert f"self.head(h / anp.sqrt({widened}).astype(self.compute_dtype))" in edit.new_text


def test_an_edit_does_not_cast_back_only_to_cast_up_again(tmp_path):
    body = """
        def loss(x):
            return (x * (anp.mean(x**2) + 1e-6) ** -0.5)[0]

        subject = loss, np.float16([300, 100])
    """
    (edit,) = diagnosed(write(tmp_path / "train.py", body)).findings[0].edits
    assert edit.new_text.count("astype") == 2


def test_autocast_stays_on_where_there_is_no_product(tmp_path):
    body = """
        def loss(x):
            with precision.autocast("float16"):
                y = x @ x
                return y / 1e4

        subject = loss, np.float32([300, 100])
    """
    path = write(tmp_path / "train.py", body)
    apply(diagnosed(path).findings[0].edits)
    assert path.read_text().count("autocast(None)") == 1
    assert diagnosed(path).loss == pytest.approx(10)


def test_a_master_weight_leaves_the_forward_pass_narrow(tmp_path):
    path = write(tmp_path / "train.py", CASES["lost_update", "of descent by hand"])
    assert not diagnosed(path).notes
    mended(path, "lost_update")
    assert 'x @ w.astype("float16")' in path.read_text()


@pytest.mark.parametrize(
    ("lines", "has_edit"),
    [
        ("ok = x > 0; r = anp.sqrt(x); twice = 2 * r; y = anp.where(ok, twice, 0)", True),
        ("s.ok = x > 0; y = anp.where(s.ok, anp.sqrt(x), 0)", True),
        ("s.ok = x < 5; r = anp.sqrt(x); s.ok = x > 0; y = anp.where(s.ok, r, 0)", False),
        ("s.ok = x < 5; r = anp.sqrt(x); _ = s.look(x); y = anp.where(s.ok, r, 0)", False),
        ("ok = np.ones(2, bool); r = anp.sqrt(x); ok[0] = False; y = anp.where(ok, r, 0)", False),
        ("r = anp.sqrt(x); y = anp.where(r > 0, r, 0)", False),
        ("y = anp.where(anp.isfinite(r := anp.sqrt(x)), r, 0)", False),
        ("y = anp.where(x > rng.random(), anp.sqrt(x), 0)", False),
    ],
)
@pytest.mark.parametrize("separator", ["; ", "\n            "])
def test_a_condition_is_copied_only_if_it_means_the_same(lines, has_edit, separator, tmp_path):
    body = f"""
        class State:
            def look(self, x):
                self.ok = x > 0

        def loss(x, s=State()):
            {lines.replace("; ", separator)}
            return y.sum()

        subject = loss, np.float32([-1, 2])
    """
    path = write(tmp_path / "train.py", body)
    (finding,) = diagnosed(path).findings
    assert ("Guard the input" in finding.fix, bool(finding.edits)) == (True, has_edit)
    apply(finding.edits)
    assert bool(diagnosed(path).findings) != has_edit


@pytest.mark.parametrize("term", ["w.astype(w.dtype) * 2", "al.cast(x, w.dtype) * w", "w * 2"])
def test_a_weight_is_not_widened_under_code_that_follows_its_dtype(term, tmp_path):
    body = f"""
        w, x = al.Variable(np.ones(8, "float16")), np.ones(8)
        subject = (lambda: ({term}).astype("float32").sum(),)
        options = dict(optimizer=optimizers.SGD(1e-5))
    """
    (finding,) = diagnosed(write(tmp_path / "train.py", body)).findings
    assert bool(finding.edits) == (".dtype" not in term)
    assert finding.trial.what == "float32 weights"  # The edit itself is not replayed.


def test_no_edit_widens_what_a_custom_rule_captures():
    @al.custom_gradient
    def softplus(x):
        e = al.numpy.exp(x)
        return al.numpy.log(1 + e), lambda g: g * (1 - 1 / (1 + e))

    (finding,) = al.diagnose(lambda x: softplus(x).sum(), np.float16([1, 12])).findings
    assert (finding.edits, "nn.softplus" in finding.fix) == ((), True)


def test_the_fix_for_a_custom_rule_names_the_rule():
    @al.custom_gradient
    def length(x):
        return al.numpy.linalg.norm(x), lambda g: g * x / al.numpy.sqrt((x * x).sum())

    (finding,) = al.diagnose(length, np.float16([100, 500])).findings
    assert "Compute the backward rule of `length` in float32" in finding.fix


def test_log1p_is_not_advised_for_a_number_near_one():
    def loss(x):
        return al.numpy.log(1 - al.numpy.tanh(x)).sum()

    (finding,) = al.diagnose(loss, al.constant([4.0], "bfloat16")).findings
    assert (finding.kind, "log1p" in finding.fix) == ("nan", False)


def test_a_line_of_another_file_is_named_with_it(tmp_path, monkeypatch):
    (tmp_path / "squares.py").write_text("def squared(x):\n    return x * x\n")
    monkeypatch.syspath_prepend(tmp_path)
    body = "from squares import *\nsubject = (lambda x: squared(x) / 4), np.float16(300)"
    (finding,) = diagnosed(write(tmp_path / "train.py", body)).findings
    assert "Compute line 2, and line 8 of train.py in float32." in finding.fix


def test_the_diff_is_one_that_git_applies_and_no_file_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write(tmp_path / "train.py", CASES["overflow", "under autocast"])
    before, report = path.read_text(), diagnosed(path)
    assert path.read_text() == before
    subprocess.run(["git", "apply", "-p0"], input=report.diff(), text=True, check=True)
    assert "with precision.autocast(None):" in path.read_text()
    assert not diagnosed(path).findings
    assert diagnosed(path).diff() == ""


def test_the_diff_of_two_findings_on_a_last_line_without_an_end(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weights = "\x0c\nv, w = al.Variable([3.0]), al.Variable([3.0])\n"
    body = weights + "subject = (lambda: (v // 2 + al.stop_gradient(w)).sum(),)"
    path = write(tmp_path / "train.py", body)
    for left in 2, 1:
        report = diagnosed(path)
        assert len(report.findings) == left
        assert report.diff().startswith("Finding 2 edits the same line") == (left == 2)
        subprocess.run(["git", "apply", "-p0"], input=report.diff(), text=True, check=True)
    assert path.read_text().endswith("(v / 2 + w).sum(),)")


def test_where_no_edit_is_sure_it_says_so():
    def loss(h):
        return al.scan(lambda h, _: (h * 3, None), h, None, 12)[0]

    (finding,) = al.diagnose(loss, al.constant(1.0, "float16")).findings
    assert (finding.edits, "no edit of the source" in finding.fix) == ((), True)
    assert "this edit" not in finding.trial.what


def test_a_fix_says_what_stood_in_the_way_of_an_edit():
    names = {}
    exec("def f(x): return x * x / 4", names)
    (finding,) = al.diagnose(names["f"], np.float16(300)).findings
    assert "at line 1, its source is not at hand" in finding.fix


def test_code_without_a_source_gets_no_edit():
    names = {}
    exec("def loss(x): return (x * x).sum() / 4", names)
    (finding,) = al.diagnose(names["loss"], np.float16([300])).findings
    assert (finding.kind, finding.edits) == ("overflow", ())


def test_a_model_in_an_installed_package_is_blamed_there(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages" / "zoo").mkdir(parents=True)
    (folder / "__init__.py").write_text("def norm(x):\n    return x / (x * x).mean() ** 0.5\n")
    monkeypatch.syspath_prepend(folder.parent)
    monkeypatch.delitem(sys.modules, "zoo", raising=False)
    body = "import zoo\ndef f(x):\n    return zoo.norm(x)[0]\nsubject = f, np.float16([300, 200])"
    report = diagnosed(write(tmp_path / "train.py", body))
    (finding,) = report.findings
    assert (finding.filename, finding.lineno) == (str(folder / "__init__.py"), 2)
    assert "line 2 of zoo" in finding.title
    assert "installed package" in finding.fix
    for shown in str(report), report.to_html():
        assert "Called from train.py, line 9: return zoo.norm(x)[0]" in shown


@pytest.mark.parametrize(
    ("formula", "x", "advice"),
    [
        ("anp.log(1 + x).sum()", "np.float16([5.5e-4, 6e-4])", "log1p(x)"),
        ("(anp.exp(x) - 1).sum()", "np.float16([5.5e-4, 6e-4])", "expm1(x)"),
        ("anp.log(anp.exp(x).sum())", "np.float16([12, 1])", "logsumexp"),
        ("(x * x).mean() - x.mean() ** 2", "np.float16([99, 100, 102])", "two-pass variance"),
        ("(1 / (1 - nn.sigmoid(x))).sum()", "al.constant([5.9, 6], 'bfloat16')", "sigmoid(-x)"),
        ("anp.log(1 - nn.sigmoid(x)).sum()", "al.constant([9], 'bfloat16')", "log_sigmoid(-x)"),
        ("anp.log(1 - x).sum()", "np.float16([3e-4, 3.5e-4])", "log1p(-x)"),
    ],
)
def test_a_stable_formula_is_named(formula, x, advice, tmp_path):
    report = diagnosed(write(tmp_path / "train.py", f"subject = (lambda x: {formula}), {x}"))
    assert advice in report.findings[0].fix
