"""The second paper's nine segmenters. Each takes (N, H, W, 3) bytes and gives (N, 1, h, w) logits."""
