"""Fast scoring of rows against centers: what the engine and the placing of rows are built on."""
