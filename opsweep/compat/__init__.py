"""Other tools' interfaces: benchdnn's command line, and oneDNN's verbose log."""
