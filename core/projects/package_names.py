"""The names under which PyPI has well-known modules. Any other name would be a guess."""

_SAME_NAME = """
    accelerate albumentations bitsandbytes datasets diffusers einops evaluate gradio gym gymnasium
    h5py imageio ipykernel ipywidgets jinja2 joblib kornia librosa lightning lmdb loguru matplotlib
    mlflow networkx nltk numba numpy omegaconf onnx onnxruntime optuna pandas peft plotly psutil
    pyarrow pydantic pygame pytest regex requests rich safetensors scipy seaborn sentencepiece six
    soundfile spacy sympy tabulate tensorboard tensorboardX termcolor tiktoken timm tokenizers
    torchaudio torchcodec torchmetrics torchvision tqdm transformers tyro wandb
"""
PACKAGE_OF_MODULE = {name: name.lower() for name in _SAME_NAME.split()} | {
    "IPython": "ipython",
    "PIL": "pillow",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "dotenv": "python-dotenv",
    "git": "gitpython",
    "google.protobuf": "protobuf",
    "huggingface_hub": "huggingface-hub",
    "hydra": "hydra-core",
    "pkg_resources": "setuptools<81",
    "pytorch_lightning": "pytorch-lightning",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "torch_geometric": "torch-geometric",
    "yaml": "pyyaml",
}
