-- The text of a study file that repeats it. NULL if the client gave none.
ALTER TABLE studies ADD COLUMN study_file TEXT;

-- In seconds since 1970. NULL for an attempt that was stored without it.
ALTER TABLE failures ADD COLUMN failed_at INTEGER;
