-- The first released schema. The later files change it.
--
-- Hashes are 64 hex digits. Columns named like a type of tenfold-common hold it as JSON.

CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;

CREATE TABLE studies (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    -- A hash of the study and its origin: submitting the same again carries this row on.
    content TEXT NOT NULL UNIQUE,
    state TEXT NOT NULL,
    -- 1 if it lives only as long as the `tenfold run` that submitted it.
    attached INTEGER NOT NULL,
    submitted_ms INTEGER NOT NULL,
    -- The trials of each model on each dataset, fixed when the time budget ran out.
    caps TEXT,
    task_counts TEXT NOT NULL,
    study TEXT NOT NULL,
    layouts TEXT NOT NULL,
    trainer INTEGER NOT NULL
) STRICT;

CREATE TABLE study_blobs (
    study INTEGER NOT NULL REFERENCES studies ON DELETE CASCADE,
    blob TEXT NOT NULL,
    PRIMARY KEY (blob, study)
) STRICT, WITHOUT ROWID;

CREATE TABLE study_tasks (
    study INTEGER NOT NULL REFERENCES studies ON DELETE CASCADE,
    task TEXT NOT NULL,
    -- NULL until the study's latest submission has asked for the task.
    reused INTEGER,
    keeps_checkpoint INTEGER NOT NULL,
    PRIMARY KEY (task, study)
) STRICT, WITHOUT ROWID;

CREATE TABLE results (
    task TEXT NOT NULL,
    device TEXT NOT NULL,
    test_score REAL,
    validation_score REAL,
    checkpoint TEXT,
    predictions_blob TEXT,
    outcome TEXT NOT NULL,
    predictions BLOB,
    UNIQUE (task, device)
) STRICT;
CREATE INDEX results_by_checkpoint ON results (checkpoint) WHERE checkpoint IS NOT NULL;
CREATE INDEX results_by_predictions ON results (predictions_blob) WHERE predictions_blob IS NOT NULL;

CREATE TABLE failures (
    study INTEGER NOT NULL REFERENCES studies ON DELETE CASCADE,
    task TEXT NOT NULL,
    number INTEGER NOT NULL,
    spent INTEGER NOT NULL,
    last INTEGER NOT NULL,
    failed_attempt TEXT NOT NULL
) STRICT;
CREATE INDEX failures_by_study ON failures (study);

CREATE TABLE snapshots (task TEXT PRIMARY KEY, blob TEXT NOT NULL) STRICT;
