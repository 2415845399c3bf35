from torchtrend.catalog.variant_code import variant_code
from torchtrend.model.cases import Case

SOURCE = """
def spelt(device):
    def helper(x):
        return x * x  # not pow

    def slow():
        return 2**2

    def quick():
        return helper(2)

    return {"slow": slow, "quick": quick}


def made(device):
    return {name: lambda: name for name in ("slow", "quick")}
"""


def test_a_variant_comes_with_the_functions_that_it_calls_and_no_others(tmp_path):
    (file := tmp_path / "w.py").write_bytes(b"\xef\xbb\xbf" + SOURCE.replace("\n", "\r\n").encode())
    assert variant_code(Case("spelt", source=str(file)), "quick") == (
        'def helper(x):\n    return x * x\n\ndef quick():\n    return helper(2)\n\n"quick": quick'
    )
    assert variant_code(Case("made", source=str(file)), "quick").startswith("def made(device):")
    assert variant_code(Case("spelt", source=str(tmp_path / "gone.py")), "quick") is None
