from torchtrend.model.builds import version_key


def test_versions_sort_by_number_and_labels_come_last():
    ordered = ["1.13.1", "2.9.0", "2.9.0 (2)", "2.9.0+cpu", "2.10.0.dev20251201", "2.10.0"]
    ordered += ["", "/opt/python", "mine"]
    assert sorted(set(ordered), key=version_key) == ordered
