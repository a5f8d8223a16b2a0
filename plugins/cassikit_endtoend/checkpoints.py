"""The names that the checkpoints of MST, MST++ and CST share."""

#: `Renamer` rules for an `Hourglass` called `body`, and for the `FeedForward` layers in it.
HOURGLASS_RULES = (
    (r"encoder_layers\.(\d)\.0\.blocks", r"body.encoder.\1"),
    (r"encoder_layers\.(\d)\.1", r"body.down.\1"),
    (r"bottleneck\.blocks", "body.middle"),
    (r"decoder_layers\.(\d)\.\d\.blocks", r"body.decoder.\1"),
    (r"decoder_layers\.(\d)\.0", r"body.up.\1"),
    (r"decoder_layers\.(\d)\.1", r"body.fuse.\1"),
    (r"fn\.net\.0", "expand"),
    (r"fn\.net\.2", "depthwise"),
    (r"fn\.net\.4", "project"),
)
