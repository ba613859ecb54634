"""What the interlock rests on: which devices a site commands, who is writing to them, and the lasting records."""
