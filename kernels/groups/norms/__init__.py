"""What lnorm and bnorm share, which is all but their options."""
