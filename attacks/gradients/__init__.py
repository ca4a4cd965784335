"""Each record's gradient, held in factors so that none need be built."""
