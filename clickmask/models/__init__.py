"""SAM and SAM 2.1: their weights, their encoders and the decoder they share."""
