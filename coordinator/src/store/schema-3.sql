-- The record of what each study did. tenfold_common::record describes its parts.

-- The file that it was submitted from. NULL if that is not known.
ALTER TABLE studies ADD COLUMN origin TEXT;
ALTER TABLE studies ADD COLUMN release TEXT NOT NULL DEFAULT '';
-- The tasks that it has asked for and that have not ended.
ALTER TABLE studies ADD COLUMN unfinished INTEGER NOT NULL DEFAULT 0;
ALTER TABLE studies ADD COLUMN fault TEXT;

-- The result that the study took. All three are NULL until it has one.
ALTER TABLE study_tasks ADD COLUMN device TEXT;
ALTER TABLE study_tasks ADD COLUMN test_score REAL;
ALTER TABLE study_tasks ADD COLUMN validation_score REAL;

-- `model` counts through the models of all the study's datasets.
CREATE TABLE searches (
    study INTEGER NOT NULL REFERENCES studies ON DELETE CASCADE,
    model INTEGER NOT NULL,
    search_state TEXT NOT NULL,
    PRIMARY KEY (study, model)
) STRICT, WITHOUT ROWID;

CREATE TABLE variants (
    study INTEGER NOT NULL REFERENCES studies ON DELETE CASCADE,
    model INTEGER NOT NULL,
    variant INTEGER NOT NULL,
    trial INTEGER NOT NULL,
    name TEXT NOT NULL,
    point TEXT NOT NULL,
    settings TEXT NOT NULL,
    is_random INTEGER NOT NULL,
    state TEXT NOT NULL,
    PRIMARY KEY (study, model, variant)
) STRICT, WITHOUT ROWID;

CREATE TABLE cells (
    study INTEGER NOT NULL REFERENCES studies ON DELETE CASCADE,
    model INTEGER NOT NULL,
    variant INTEGER NOT NULL,
    fold INTEGER NOT NULL,
    task TEXT NOT NULL,
    PRIMARY KEY (study, model, variant, fold)
) STRICT, WITHOUT ROWID;
