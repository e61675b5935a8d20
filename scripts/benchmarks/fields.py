"""From labelled scans to the fields of unseen PDFs, through the real commands and real Tesseract.

The PDFs are scored against the generator's own text, so OCR errors count. docs/documents.md gives the method.
"""

import json
import tempfile
from collections import Counter
from pathlib import Path

import click

from scripts.benchmarks import commands
from scripts.generators.invoice_pdfs import scanned, true_values, typeset, write_pdf, write_scans
from unet.data.demo.layout import make_page
from unet.evaluation.field_metrics import FieldCounts

TRAINING_SEED, UNSEEN_SEED = 1, 2


@click.command(help=__doc__)
@click.option("--scans", default=100, help="Labelled scans, validation included.")
@click.option("--pdfs", default=50, help="Unseen invoices, each as a scanned PDF and as a typeset one.")
@click.option("--epochs", type=int, help="Default: planned.")
@click.option("--scan-dpi", default=150, help="Of the labelled scans.")
@click.option("--dpi", default=200, help="Of the PDFs.")
@click.option("--device", default="cpu")
@click.option("--gin-param", "params", multiple=True, help="Passed on to the training.")
@click.option("--keep", type=click.Path(path_type=Path), help="A new folder to keep the data, run and results in.")
def main(
    scans: int,
    pdfs: int,
    epochs: int | None,
    scan_dpi: int,
    dpi: int,
    device: str,
    params: tuple[str, ...],
    keep: Path | None,
) -> None:
    if keep and keep.exists():
        raise click.UsageError(f"{keep} exists. Name a new folder.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = keep or Path(scratch)
        write_scans(folder / "scans", scans, TRAINING_SEED, scan_dpi)
        settings = ["Data.ocr = 'tesseract'", "Criterion.detection_weight = 0", f"Trainer.epochs = {epochs}"]
        options = commands.gin_options(*settings, f"Experiment.device = {device!r}", *params)
        seconds = commands.run_unet("train", "--data", folder / "scans", "--run-dir", folder / "run", *options).seconds
        print(f"Trained on {scans} scans at {scan_dpi} DPI in {seconds:.0f} s, with any OCR that was not cached.")
        for kind, ocr in (("scanned", "tesseract"), ("typeset", "pdf")):
            (folder / kind).mkdir()
            for index in range(pdfs):
                page = make_page(UNSEEN_SEED, index)
                write_pdf(folder / kind / f"{index}.pdf", [scanned(page, dpi) if kind == "scanned" else typeset(page)])
            out = folder / f"{kind}_results"
            options = ["--out", out, "--ocr", ocr, "--dpi", dpi, "--device", device]
            commands.run_unet("predict", folder / "run", folder / kind, *options)
            report(f"{pdfs} {kind} PDFs at {dpi} DPI, --ocr {ocr}", score(out / "fields.json"))


def score(path: Path) -> FieldCounts:
    counts = FieldCounts()
    for document in json.loads(path.read_text("utf-8"))["documents"]:
        true = true_values(make_page(UNSEEN_SEED, int(Path(document["file"]).stem)))
        counts.add(Counter(true), Counter((field["class"], field["text"]) for field in document["fields"]))
    return counts


def report(title: str, counts: FieldCounts) -> None:
    print(f"{title}: every field right in {counts.perfect} of {counts.documents}")
    for name, tally in {**counts.by_class(), "all": counts.total()}.items():
        print(f"  {name:15}", *(f"{metric} {value:.3f}" for metric, value in tally.scores().items()), flush=True)


if __name__ == "__main__":
    main()
