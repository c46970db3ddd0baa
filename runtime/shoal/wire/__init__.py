"""How processes talk: typed messages in frames, over connections that prove the token."""
