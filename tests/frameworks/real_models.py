"""Published weights survive the trip: `python tests/frameworks/real_models.py`.

Downloads four models (1.6 GB), writes each with TensorFlow as it was first released, converts it
with the installed command, and compares what transformers then loads with the published model.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import transformers as hf
from huggingface_hub import hf_hub_download
from originals import assert_same_model, write_checkpoint, write_config

TEXT = "The café in Zürich isn't open on Sundays, 2019."
MODELS = {
    "google-bert/bert-base-cased": (hf.BertForPreTraining, {"vocab.txt": "vocab.txt"}),
    "openai-community/gpt2": (
        hf.GPT2LMHeadModel,
        {"vocab.json": "encoder.json", "merges.txt": "vocab.bpe"},
    ),
    "google-t5/t5-small": (hf.T5ForConditionalGeneration, {"spiece.model": "sentencepiece.model"}),
    "google/flan-t5-small": (
        hf.T5ForConditionalGeneration,
        {"spiece.model": "sentencepiece.model"},
    ),
}

for name, (model_class, vocabulary) in MODELS.items():
    with tempfile.TemporaryDirectory() as work:
        release, converted = Path(work, "release"), Path(work, "converted")
        model = model_class.from_pretrained(name)
        write_checkpoint(model, release / "model.ckpt")
        write_config(model.config, release)
        for published, original in vocabulary.items():
            shutil.copy(hf_hub_download(name, published), release / original)
        subprocess.run(
            [Path(sys.executable).with_name("lightconv"), release, converted], check=True
        )

        token_ids = hf.AutoTokenizer.from_pretrained(name)(TEXT).input_ids
        assert hf.AutoTokenizer.from_pretrained(converted)(TEXT).input_ids == token_ids
        largest = assert_same_model(model, converted, token_ids)
        print(f"ok {name}: equal weights and token ids; logits differ by {largest:g}")
