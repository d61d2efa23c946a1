"""The workbench in the browser: a front end over `Workbench`. It needs the extra `web`."""

import os

# On import, NiceGUI reads its persistent storage from the working directory. The page stores nothing there.
os.environ["NICEGUI_STORAGE_PATH"] = os.devnull
