"""The bundled rule files. Load one by name: `load_program("deepprobhar")`."""
