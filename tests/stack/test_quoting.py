"""No answer and no error repeats a secret."""

import pytest
from helpers.stacks import judge_text

from nodeproof.errors import InputError
from nodeproof.stack.quoting import quote
from nodeproof.stack.read.detect import read_stack

H100 = "535.54.03 H100"
BASE = "FROM nvidia/cuda:12.1.1-devel-ubuntu22.04\n"
WHEEL = "torch-1.13.1-cp310-cp310-linux_x86_64.whl"
CONDA = "linux-64/pytorch-1.12.1-py3.10_cuda11.3_cudnn8.3.2_0.tar.bz2"


@pytest.mark.parametrize(
    "text",
    [
        f"{BASE}RUN HF_TOKEN=s3cr3t pip install torch==1.13.1",
        f"{BASE}RUN ANYTHING=s3cr3t pip install torch==1.13.1",
        f"{BASE}RUN login s3cr3t && pip install torch==1.13.1 --client-cert s3cr3t",
        f"{BASE}RUN login s3cr3t && conda install -c https://host.example/s3cr3t pytorch=1.12.1 cudatoolkit=11.3",
        f"{BASE}RUN login s3cr3t; ANYTHING=s3cr3t nvcc -gencode arch=compute_70,code=sm_70 a.cu",
        f"{BASE}ARG TOKEN=s3cr3t\nRUN pip install https://host.example/$TOKEN/{WHEEL}",
        f"{BASE}RUN pip install -r https://me:s3cr3t@host.example/r.txt",
        f"{BASE}RUN conda env create -f https://host.example/e.yml?sig=s3cr3t",
        f"{BASE}RUN pip install 'torch=@https://me:s3cr3t@host.example'",
        'FROM ubuntu\nENV CUDA_VERSION=13.0.0 ANYTHING="a s3cr3t"',
        *(
            f"FROM ubuntu\nENV CUDA_VERSION=13.0.0 {name}=s3cr3t"
            for name in ("RESEARCH_DB", "ELASTICSEARCH_X", "TORCHSERVE_LOGIN", "NVIDIA_API", "db_login", "Anything")
        ),
        f"{BASE}RUN TORCH_CUDA_ARCH_LIST=7.0 anything=s3cr3t pip install git+https://host.example/a.git",
        f"{BASE}RUN nvcc -arch=sm_70 -DANYTHING=s3cr3t a.cu",
        f"torch @ https://me@corp.example:s3cr3t/x@host.example/{WHEEL}",
        f"torch @ https://me:s3cr3t x@host.example/{WHEEL}",
        f"torch @ https://me:s3cr3t #x@host.example/{WHEEL}",
        f"torch @ https://host.example/Abcdefghijklmnopqrst.s3cr3t/{WHEEL}",
        "torch==1.13.1\n-r //me:s3cr3t@host.example/r.txt",
        "FROM me:s3cr3t@registry.example/image",
        f"torch @ https://host.example/{WHEEL}?token=s3cr3t",
        f"https://host.example/s3cr3t0123456789abcdef/{WHEEL}",
        f"torch @ https://me:{'s3cr3t' * 300}@host.example/{WHEEL}",
        "torch==1.13.1  # ask with s3cr3t",
        "-r https://me:s3cr3t@host.example/r.txt",
        "torch==2.4.0\n-c https://host.example/c.txt?sig=s3cr3t",
        "torch==2.4.0\nnumpy\ntorch = https://me:s3cr3t@host.example",
        f"@EXPLICIT\nhttps://conda.anaconda.org/t/s3cr3t/pytorch/{CONDA}",
        f'[project]\nname = "a"\ndependencies = ["torch = https://me:{"s3cr3t" * 20}@host.example"]',
        f'[project]\nname = "a"\ndependencies = ["torch @ https://host.example/{WHEEL}?sig=s3cr3t"]',
    ],
    ids=lambda text: text[-40:],
)
def test_no_secret_is_repeated(text):
    try:
        said = repr(judge_text(text, H100))
    except InputError as error:
        said = str(error)
    assert "s3cr3t" not in said


@pytest.mark.parametrize("scheme", ["https://", "//", ""])
def test_an_address_in_place_of_a_file_is_not_repeated(scheme):
    with pytest.raises(InputError) as raised:
        read_stack(f"{scheme}me:s3cr3t@host.example/r.txt?sig=s3cr3t")
    assert "s3cr3t" not in str(raised.value)


def test_only_the_requirement_of_a_command_is_quoted():
    origin = judge_text(f"{BASE}RUN apt-get update && pip install numpy torch==1.13.1", H100).origin
    assert (origin.line, origin.text) == (2, "torch==1.13.1")


@pytest.mark.parametrize(
    "line",
    [
        'ENV CUDA_VERSION=12.9.0 NVIDIA_REQUIRE_CUDA=cuda>=12.9 TORCH_CUDA_ARCH_LIST="7.0 8.0"',
        "- pytorch=2.1.0=py3.10_cuda12.1_cudnn8.9.2_0",
        "conda install python=3 pytorch=1.12.* pytorch-cuda=12.1",
        "nvcc -gencode arch=compute_70,code=sm_70 -DCMAKE_CUDA_ARCHITECTURES=70",
        'torch="^2.1"',
        f"https://host.example/cuda-12.4.1-ubuntu22.04-x86_64/{WHEEL}",
    ],
)
def test_what_bears_on_the_answer_is_quoted_whole(line):
    assert quote(line) == line
