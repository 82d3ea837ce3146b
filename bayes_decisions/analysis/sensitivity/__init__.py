"""How a decision changes under other costs and limits."""
