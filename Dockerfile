FROM python:3.11-slim-bookworm

# torch.compile and Triton need a compiler. CUDA itself comes with each torch wheel.
# The sandbox needs libseccomp, and a watched branch or a package from a repository needs git.
# A mounted repository belongs to a user of the host, which git refuses by default.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ git libseccomp2 \
    && git config --system safe.directory '*' \
    && rm -rf /var/lib/apt/lists/*

COPY . /source
RUN pip install --no-cache-dir --constraint /source/requirements.lock /source && rm -r /source \
    && torchtrend workloads > /dev/null

RUN useradd --create-home --uid 10001 torchtrend \
    && install -d -o torchtrend /envs /models /turns /workloads
ENV TORCHTREND_ENVS=/envs TORCHTREND_TURNS=/turns TORCHTREND_WORKLOADS=/workloads
ENV HF_HOME=/models/huggingface TORCH_HOME=/models/torch
USER torchtrend
WORKDIR /home/torchtrend

ENTRYPOINT ["torchtrend"]
CMD ["serve", "--host", "0.0.0.0"]
