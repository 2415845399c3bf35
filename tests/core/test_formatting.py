import pytest

from torchtrend import formatting


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(2.5, "2.50 s"), (0.0009999, "1.00 ms"), (0.000123, "123 µs"), (4e-8, "40.0 ns"), (None, "")],
)
def test_a_time_gets_the_unit_that_suits_it(seconds, text):
    assert formatting.duration(seconds) == text


def test_a_change_reads_as_a_factor_either_way():
    assert (formatting.change(2.3), formatting.change(0.25)) == ("2.30x slower", "4.00x faster")


def test_printable_text_cannot_drive_a_terminal():
    assert formatting.printable("a\x1b[2J\0\ud800\r\n\tb") == "a\ufffd\ufffd\n\tb"
