"""How `stats` and `clear` reach this user's proxies: lines of JSON over a Unix socket each."""
