"""The demo, and the published directory: its model card, self-test, pinned requirements and programs."""
