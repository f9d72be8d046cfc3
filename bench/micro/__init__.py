"""Models for TFLite Micro, and measurements in its real interpreter. The tests use them too."""
