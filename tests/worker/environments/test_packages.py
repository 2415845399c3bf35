import pytest

from torchtrend.worker.environments.requirements import pins


def versions(result, name):
    return [pins(environment.lock)[name] for environment in result.ready.values()]


@pytest.mark.slow
def test_builds_share_versions_but_for_packages_tied_to_torch(index, opened):
    index.add_torch("2.2.2", "2.8.0")
    index.add("torchvision", "0.17.2", requires=["torch==2.2.2"])
    index.add("torchvision", "0.23.0", requires=["torch==2.8.0"])
    index.add("kernels", "1.0", requires=["torch==2.2.2"])
    index.add("kernels", "2.0", requires=["torch==2.8.0"])
    index.add("models", "4.0", requires=["torch>=2", "numpy"])
    index.add("models", "5.0", requires=["torch>=2.4", "numpy"])
    packages = ["Models>=4", "torchvision", "kernels", "torch>=9"]
    result = opened("2.2.2", "2.8.0", packages=packages)

    assert versions(result, "torch") == ["2.2.2", "2.8.0"]
    assert versions(result, "models") == ["4.0", "4.0"]
    assert versions(result, "numpy") == ["1.26.4", "1.26.4"]
    assert result.notes == [
        "kernels differs between builds, because no one version could be had for all: "
        "1.0 for 2.2.2, 2.0 for 2.8.0.",
        "torchvision differs between builds, because it is tied to torch: "
        "0.17.2 for 2.2.2, 0.23.0 for 2.8.0.",
    ]
    index.requests.clear()
    assert opened("2.8.0", "2.2.2", packages=packages[::-1]).ready == result.ready
    assert index.requests == []


@pytest.mark.slow
def test_a_new_build_does_not_meet_an_old_one_with_stale_packages(index, opened):
    index.add_torch("2.7.1", "2.8.0")
    index.add("models", "4.0")
    opened("2.7.1", packages=["models"])
    index.add("models", "5.0")
    assert versions(opened("2.7.1", "2.8.0", packages=["models"]), "models") == ["5.0", "5.0"]


def test_a_package_that_needs_another_torch_fails_that_build_alone(index, opened):
    index.add_torch("2.7.1", "2.8.0")
    index.add("models", "5.0", requires=["torch>=2.8"])
    result = opened("2.7.1", "2.8.0", packages=["models"])
    assert list(result.ready) == ["2.8.0"]
    assert "torch 2.7.1, models cannot be resolved" in result.failed["2.7.1"]
    index.status = 503
    assert opened("2.7.1", "2.8.0", packages=["models"]).ready == result.ready


def test_a_nightly_gets_the_torchvision_of_its_night(index, opened):
    torch, vision = "2.17.0.dev20261220+cpu", "0.32.0.dev20261220+cpu"
    index.add_torch(torch)
    index.add("torchvision", "0.2.2", requires=["torch"])
    index.add("torchvision", vision, requires=[f"torch=={torch}"], folder="whl/nightly/cpu")
    assert versions(opened(torch, packages=["torchvision"]), "torchvision") == [vision]


@pytest.mark.parametrize("text", ["-e .", "a @ file:///a.whl", "a\nb", "a; os_name == 'x\\nb'"])
def test_only_names_and_versions_are_dependencies(index, opened, text):
    assert "Write a name and versions only" in opened("2.8.0", packages=[text]).failed["2.8.0"]
    assert index.requests == []


@pytest.mark.slow
def test_extra_packages_share_the_files_and_bytecode_of_a_finished_build(index, opened):
    index.add_torch("2.8.0")
    plain = opened("2.8.0").ready["2.8.0"].python.parents[1]
    more = opened("2.8.0", packages=["numpy<2"]).ready["2.8.0"].python.parents[1]

    def file(environment, name):
        return next(environment.glob(f"lib/*/site-packages/{name}"))

    assert file(plain, "torch/__pycache__/*").samefile(file(more, "torch/__pycache__/*"))
    assert "2.3.0" in file(plain, "numpy/__init__.py").read_text()
    assert "1.26.4" in file(more, "numpy/__init__.py").read_text()
