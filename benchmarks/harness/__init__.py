"""What cpu.py and gpu.py share. The ranks themselves are in ../workers."""
