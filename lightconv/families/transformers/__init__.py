"""The recipe `transformers`, for a `save_pretrained` folder with `tf_model.h5`."""
