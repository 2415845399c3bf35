import pytest

from torchtrend.projects.magics import to_python


@pytest.mark.parametrize(
    ("cell", "code"),
    [
        ("%matplotlib inline\n%load_ext autoreload\n%autoreload 2\nx", "\n\n\nx"),
        ("%config A.b = 1\n%pip install a\n%conda install a\ntorch.add?\nx", "\n\n\n\nx"),
        ("!{sys.executable} -m pip -q install \\\n  a\nx", "\n\nx"),
        ("if colab:\n    !pip install a\nx", "if colab:\n    pass\nx"),
        ("pip install torch", ""),
        ("\n%%time\nfor a in b: c()", "\n\nfor a in b: c()"),
        ("%%capture --no-stderr\n!pip install a\nx", "\n\nx"),
        ("%time train()\nloss = %time step()", "train()\nloss = step()"),
        ("  a = 1\r\n  b = 2", "a = 1\nb = 2"),
        ("%cd data\n!ls", "get_ipython().run_line_magic('cd', 'data')\nget_ipython().system('ls')"),
        ("names = !ls", "names = get_ipython().getoutput('ls')"),
        ("%%bash\npip install a\nls", "get_ipython().run_cell_magic('bash', '', 'true\\nls')"),
        ("%%capture out\n!pip install a", "get_ipython().run_cell_magic('capture', 'out', '\\n')"),
    ],
)
def test_magics_are_dropped_unwrapped_or_left_to_ipython_and_lines_stay(cell, code):
    assert to_python(cell).removesuffix("\n") == code


@pytest.mark.parametrize(
    "cell",
    [
        'text = """\n%pip install a\n!ls\nwhy?\n"""',
        "rest = (a\n    % b\n    != c)",
        "rest = a \\\n    % b",
        "ls = 1",
        "same = a != b  # or not?",
    ],
)
def test_python_that_looks_like_a_magic_stays(cell):
    assert to_python(cell) == f"{cell}\n"
