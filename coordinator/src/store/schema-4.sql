-- The results of feature tasks. study_tasks says which studies need them.
CREATE TABLE features (
    task TEXT PRIMARY KEY,
    -- The shard that was encoded.
    texts TEXT NOT NULL,
    pooled TEXT NOT NULL,
    words TEXT
) STRICT, WITHOUT ROWID;
CREATE INDEX features_by_texts ON features (texts);
CREATE INDEX features_by_pooled ON features (pooled);
CREATE INDEX features_by_words ON features (words) WHERE words IS NOT NULL;
