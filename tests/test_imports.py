"""What `import masago` loads, and that names which come later behave as if they had been there."""

import ast
from pathlib import Path

import pytest
from compare import run_script

import masago as mg


def loaded_by(tmp_path, code):
    script = f"import sys, numpy; before = set(sys.modules); {code}; print(*sys.modules.keys() - before)"
    return set(run_script(tmp_path / "main.py", script, MASAGO_DEVICE="cpu").split())


def test_importing_loads_only_the_table_of_names(tmp_path):
    loaded = loaded_by(tmp_path, "import masago; masago.float32; hasattr(masago, '__wrapped__')")
    assert loaded <= {"masago", "masago.lazy", "__future__"}


def test_arithmetic_loads_nothing_that_it_does_not_use(tmp_path):
    loaded = loaded_by(tmp_path, "import masago as mg; float((mg.arange(4) * 2).sum())")
    unused = {f"masago.array.{name}" for name in ("jit", "padding", "parallel", "zipped", "interpreter")}
    assert "masago.array.core" in loaded
    assert not loaded & {*unused, "masago.frontend.tracing", "masago.cli", "cuda", "vulkan", "typer", "rich"}


def test_without_its_extra_onnx_names_the_remedy_and_help_works(tmp_path):
    script = """
        import inspect, sys
        sys.modules["onnx"] = None
        import masago as mg
        inspect.getmembers(mg)
        try:
            mg.vision.FaceDetector("model.onnx")
        except ImportError as error:
            print(error)
    """
    assert 'pip install ".[onnx]"' in run_script(tmp_path / "main.py", script)


def test_type_checkers_see_the_names_that_exist():
    tree = ast.parse(Path(mg.__file__).read_text())
    (block,) = (x for x in tree.body if isinstance(x, ast.If))
    declared = {}
    exec(compile(ast.Module(block.body, []), mg.__file__, "exec"), declared)
    for name in {*mg.__all__, *mg._PACKAGES} - {*mg._ufuncs()}:
        assert getattr(mg, name) is declared.pop(name)
    assert declared.keys() == {"__builtins__", *mg._RENAMED.values()}
    assert {"sin", "zeros", "pi"} <= {*mg.__all__} <= {*dir(mg)}


@pytest.mark.parametrize("name", ["nothing", "isnat"])
def test_a_missing_name_is_an_attribute_error(name):
    with pytest.raises(AttributeError, match=f"no attribute '{name}'"):
        getattr(mg, name)


def test_names_may_first_be_used_by_threads_and_in_element_functions(tmp_path):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        import masago as mg

        names = "pad zeros where flip sum eval jit zip devices profile".split()
        with ThreadPoolExecutor(len(names)) as pool:
            assert all(map(callable, pool.map(lambda name: getattr(mg, name), names)))
        print(mg.array([4.0, 9.0]).map(lambda x: mg.clip(mg.sqrt(x), 0, 2.5)).tolist())
    """
    assert run_script(tmp_path / "main.py", script, MASAGO_DEVICE="cpu") == "[2.0, 2.5]"
