"""The web page for diagnosis and adaptation, served on the loopback interface."""
