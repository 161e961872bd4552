"""Detectron's Caffe2 models."""
