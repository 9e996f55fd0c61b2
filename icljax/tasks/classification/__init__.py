"""Classification of synthetic points, and few-shot episodes of image features."""
