import pytest

from torchtrend.diagnosis.related import related_changes
from torchtrend.diagnosis.remedies import undoing
from torchtrend.model.builds import BuildFacts
from torchtrend.model.causes import OpChange, RelatedChange
from torchtrend.model.measurements import OpSample, Profile

TF32 = "backends.cuda.matmul.allow_tf32"
OLD = {"cudnn": "9.1.0.70", "cublas": "12.4.5.8", "nccl": "2.21.5", "triton": "3.2.0"}
NEW = {"cudnn": "9.5.1.17", "cublas": "12.6.4.1", "nccl": "2.26.2", "triton": "3.3.1"}
BEFORE = BuildFacts("2.6.0", None, "3.11", "", OLD, {TF32: "True"})
AFTER = BuildFacts("2.7.1", None, "3.11", "", NEW, {TF32: "False"})


def attention(backend):
    name = f"aten::_scaled_dot_product_{backend}"
    return Profile([OpSample(name, "", "aten::scaled_dot_product_attention", 1, 0.0)], 1.0)


@pytest.mark.parametrize(
    ("op", "names"),
    [
        ("aten::cudnn_convolution", ["cuDNN"]),
        ("aten::addmm", ["cuBLAS", TF32]),
        ("c10d::allreduce_", ["NCCL"]),
        ("triton_poi_fused_add_0", ["Triton"]),
        ("aten::sort", []),
        ("aten::_conv_depthwise2d", []),
    ],
)
def test_only_what_the_op_uses_is_named(op, names):
    assert [each.name for each in related_changes(OpChange(op, 1, 2), BEFORE, AFTER, [])] == names
    assert related_changes(OpChange(op, 1, 2), AFTER, AFTER, []) == []


@pytest.mark.parametrize(
    ("op", "backend", "switch"),
    [
        ("cudnn_attention", "cudnn", "torch.backends.cuda.enable_cudnn_sdp(False)"),
        ("attention_math", "math", None),
    ],
)
def test_another_attention_backend_is_named_with_its_switch(op, backend, switch):
    blamed = OpChange("aten::x", 1, 2, inside="aten::scaled_dot_product_attention")
    pairs = [(attention("flash_attention"), attention(op))]
    assert related_changes(blamed, AFTER, AFTER, pairs) == [
        RelatedChange("the attention backend", "flash", backend, switch=switch)
    ]


def test_an_older_library_is_tried_only_from_the_same_package_and_major_version():
    related = [
        RelatedChange("cuDNN", "8.9.2.26", "9.1.0.70", library="cudnn"),
        RelatedChange("cuBLAS", "12.4.5.8", "12.6.4.1", library="cublas"),
        RelatedChange("NCCL", "2.21.5", "2.26.2", library="nccl"),
    ]
    packages = {"cudnn": "nvidia-cudnn-cu12", "cublas": "nvidia-cublas-cu12"}
    (candidate,) = undoing(related, packages)
    assert (candidate.package, candidate.variable) == ("nvidia-cublas-cu12==12.4.5.8", None)
