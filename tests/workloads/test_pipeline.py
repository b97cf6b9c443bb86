import os
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers.model_checks import TINY_VISION, run_check, run_command
from PIL import Image

from nodeproof.device.device import Device
from nodeproof.errors import CannotTest
from nodeproof.workloads.loading import images, loaders, pipeline
from nodeproof.workloads.loading.stall import PipelineRates, advice

QUICK = {"model": TINY_VISION, "precision": "fp32", "image_size": 32, "seconds": 0.3}
FED = PipelineRates(storage=50_000, loader=4000, copy=70_000, cached=3000, together=2870)


@pytest.fixture(scope="module")
def jpegs(tmp_path_factory):
    return images.generate(tmp_path_factory.mktemp("jpegs"), threads=1)[:8]


@pytest.fixture
def folder(tmp_path, jpegs):
    (tmp_path / "cats").mkdir()
    for number, path in enumerate(jpegs):
        shutil.copy(path, tmp_path / "cats" / f"{number}.JPEG")
    return tmp_path


@pytest.mark.slow
def test_dali_decodes_the_same_pixels_as_pillow(jpegs):
    decoded = loaders.dali_pixels(loaders.ImageSource(jpegs, 1, 32, 1, Device.cpu()))
    assert len(decoded) == len(jpegs)
    for pixels, path in zip(decoded, jpegs, strict=True):
        np.testing.assert_array_equal(pixels, np.asarray(Image.open(path)))


@pytest.mark.parametrize("batches", [loaders.torch_batches, loaders.dali_batches])
@pytest.mark.slow
def test_both_loaders_normalise_alike(tmp_path, batches):
    Image.new("RGB", (90, 70), (200, 100, 30)).save(tmp_path / "flat.png")
    with closing(batches(loaders.ImageSource([str(tmp_path / "flat.png")], 3, 48, 1, Device.cpu()))) as stream:
        batch = next(stream).numpy().copy()
    expected = (np.array([200, 100, 30]) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(batch, np.broadcast_to(expected[:, None, None], (3, 3, 48, 48)), atol=1e-5)


@pytest.mark.parametrize("loader", ["torch", "dali"])
@pytest.mark.slow
def test_corrupt_images_are_named_and_counted(folder, jpegs, loader):
    (folder / "cut.jpg").write_bytes(Path(jpegs[0]).read_bytes()[:9000])
    (folder / "empty.png").touch()
    (folder / "page.jpg").write_text("<html>404</html>")
    (folder / "._resource.jpg").write_text("macOS leaves these")
    (folder / "again").symlink_to(folder)
    for mode in ("L", "CMYK"):
        Image.open(jpegs[0]).convert(mode).save(folder / f"{mode} é.jpg")
    heard = run_check("data.pipeline", folder=str(folder), loader=loader, **QUICK)
    corrupt = heard.facts["corrupt"]
    assert (corrupt["count"], corrupt["checked"]) == (3, 13)
    assert [Path(path).name for path in corrupt["files"]] == ["cut.jpg", "empty.png", "page.jpg"]
    assert "cut.jpg (image file is truncated" in heard.findings[0].message
    assert heard.value("together") > 0


@pytest.mark.parametrize("loader", ["torch", "dali"])
@pytest.mark.slow
def test_a_name_that_is_not_utf8_does_no_harm(folder, jpegs, loader):
    shutil.copy(jpegs[0], folder / os.fsdecode(b"caf\xe9.jpg"))
    (folder / os.fsdecode(b"bad\xe9.jpg")).touch()
    assert run_check("data.pipeline", folder=str(folder), loader=loader, **QUICK).facts["corrupt"]["count"] == 1


@pytest.mark.parametrize("loader", ["torch", "dali"])
@pytest.mark.slow
def test_a_folder_without_a_sound_image_cannot_be_tested(tmp_path, loader):
    for given, words in [("absent", "is not a folder"), ("", "holds no readable file")]:
        with pytest.raises(CannotTest, match=words):
            run_check("data.pipeline", folder=str(tmp_path / given), loader=loader, **QUICK)
    (tmp_path / "only.jpg").write_text("no image")
    with pytest.raises(CannotTest, match=r"none of the images can be decoded.*only\.jpg"):
        run_check("data.pipeline", folder=str(tmp_path), loader=loader, **QUICK)


@pytest.mark.slow
def test_huge_images_starve_a_small_model(tmp_path, jpegs):
    Image.open(jpegs[0]).resize((3000, 2000)).save(tmp_path / "huge.jpg", progressive=True)
    status, run = run_command(tmp_path, {"data.pipeline": {**QUICK, "folder": str(tmp_path), "workers": 1}})
    (finding,), figures = run["findings"], {m["metric"]: m["value"] for m in run["checks"][0]["measurements"]}
    assert (status, finding["code"], run["checks"][0]["facts"]["limit"]) == (0, "input-stall", "decoding")
    assert figures["stall"] == pytest.approx(1 - figures["together"] / figures["cached"], abs=1e-4)
    assert figures["workers_needed"] > 1


@pytest.mark.slow
def test_generated_images_never_give_a_warning():
    heard = run_check("data.pipeline", loader="dali", **QUICK)
    assert {finding.severity for finding in heard.findings} <= {"info"}
    assert heard.facts["levels_from_pillow"] == 0


@pytest.mark.parametrize("fault", ["no-op", "bit-flip"])
@pytest.mark.slow
def test_injected_faults_are_caught(folder, fault):
    heard = run_check("data.pipeline", inject=fault, folder=str(folder), **QUICK)
    assert (heard.codes, heard.measurements) == (["wrong-answer"], [])


@pytest.mark.slow
def test_a_decoder_that_swaps_colours_is_caught(folder, monkeypatch):
    honest = loaders.dali_pixels
    monkeypatch.setattr(loaders, "dali_pixels", lambda source: [pixels[..., ::-1] for pixels in honest(source)])
    heard = run_check("data.pipeline", folder=str(folder), loader="dali", **QUICK)
    assert heard.codes == ["wrong-answer"] and "Pillow" in heard.findings[0].message


@pytest.mark.slow
def test_a_small_shared_memory_is_explained_and_is_no_fault(monkeypatch):
    monkeypatch.setattr(pipeline, "workers_that_fit", lambda *_: -1)
    (finding,) = run_check("data.pipeline", **QUICK).findings
    assert (finding.severity, finding.untested) == ("warn", False) and "--shm-size" in finding.action


@pytest.mark.parametrize(
    ("rates", "workers", "limit", "words"),
    [
        (replace(FED, loader=1000, together=990), 4, "decoding", "Use 14 workers"),
        (replace(FED, loader=500, together=500), 32, "decoding", "take 106 workers with a CPU each"),
        (replace(FED, storage=1100, loader=1000, together=990), 4, "storage", "faster disk, or try 14 workers"),
        (replace(FED, copy=5000, together=1850), 16, "copying", "More workers will not help"),
        (replace(FED, together=2400), 16, "decoding", "competes"),
    ],
)
def test_the_limit_and_the_advice(rates, workers, limit, words):
    assert FED.limit == "none"
    assert rates.limit == limit
    assert words in advice(rates, workers, cpus=16, loader="torch")
