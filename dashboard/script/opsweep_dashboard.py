"""What Streamlit runs. It has a folder to itself, as that folder goes first on the import path."""

from opsweep.dashboard.frame import main

main()
