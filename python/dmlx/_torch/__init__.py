"""The PyTorch front end. Importing any module in here imports torch."""
