"""What every part needs: labels, messages for wrong choices, safe files, and a quiet HiGHS."""
