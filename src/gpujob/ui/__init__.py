"""The dashboard: a front end on the public SDK, for a browser on this machine.

Every path serves the same page, which holds no data. Its script opens one WebSocket, and asks for
*panels*: pieces of HTML that the server renders again whenever they change. The first panel is the
page's own URL, and a panel may have places for others. See `routes.py` for the list.
"""
