# One image for a CPU or a GPU: torch's wheels carry their own CUDA libraries. See docs/install.md.
FROM python:3.14-slim-trixie

# The compiler is for torch.compile.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ tesseract-ocr \
    && rm -rf /var/lib/apt/lists/*

# The dependencies have a layer of their own, so that a change of code does not fetch torch again.
ARG TORCH_INDEX=""
WORKDIR /opt/joint-unet
COPY pyproject.toml ./
RUN python -c "import tomllib; p = tomllib.load(open('pyproject.toml', 'rb'))['project']; e = p['optional-dependencies']; print(*p['dependencies'], *e['ocr'], *e['onnx'], *e['pdf'], sep='\n')" > requirements.txt \
    && if [ -n "$TORCH_INDEX" ]; then pip install --no-cache-dir --index-url "$TORCH_INDEX" torch torchvision; fi \
    && pip install --no-cache-dir --requirement requirements.txt

COPY README.md LICENSE ./
COPY config config
COPY unet unet
RUN pip install --no-cache-dir --no-deps .

# The id need not be new: root builds with 0.
ARG USER_ID=1000
RUN useradd --create-home --no-log-init --non-unique --uid "$USER_ID" unet \
    && install --directory --owner unet /data /runs
USER unet
# Downloaded weights stay with the runs.
ENV HF_HOME=/runs/.huggingface
VOLUME ["/data", "/runs"]
WORKDIR /
ENTRYPOINT ["unet"]
CMD ["train"]
