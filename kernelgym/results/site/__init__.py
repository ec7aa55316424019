"""The leaderboard as a static site.

`index.html` holds the boards. A task's candidates and each candidate's record load on demand from small
script files, since a page opened from `file://` may not fetch.
"""
