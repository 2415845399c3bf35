import pytest

from tests.support.pages import walk
from torchtrend.dashboard.parts.paging import fetch_page, paginate
from torchtrend.dashboard.visit import Visit


def texts(pager):
    return [node for node in walk(pager) if isinstance(node, str)]


@pytest.mark.parametrize(
    ("total", "page", "expected", "words"),
    [
        (25, 1, range(25), []),
        (26, 0, range(25), ["1 to 25 of 26", "Next →"]),
        (51, 2, range(25, 50), ["← Previous", "26 to 50 of 51", "Next →"]),
        (51, 3, range(50, 51), ["← Previous", "51 to 51 of 51"]),
        (51, 9, range(50, 51), ["← Previous", "51 to 51 of 51"]),
        (3, 10**9, range(3), []),
    ],
)
def test_a_page_holds_its_part_of_a_list(total, page, expected, words):
    items, pager = paginate(Visit(None, f"/findings?page={page}"), range(total))
    assert (items, texts(pager)) == (expected, words)


def test_a_list_of_unknown_length_is_paged_by_number_and_keeps_its_filter():
    visit = Visit(None, "/regressions?q=sort&page=2")
    items, pager = fetch_page(visit, lambda limit, offset: range(offset, offset + limit))
    assert (items, texts(pager)) == (range(25, 50), ["← Previous", "Page 2", "Next →"])
    links = [node.href for node in walk(pager) if hasattr(node, "href")]
    assert links == ["/regressions?q=sort&page=1", "/regressions?q=sort&page=3"]
