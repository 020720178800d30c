-- The text of a study file that repeats it. NULL if the client gave none.
ALTER TABLE studies ADD COLUMN study_file TEXT;
