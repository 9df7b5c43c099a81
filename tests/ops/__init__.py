"""One operator suite for every backend."""
