-- A study's tasks are named under the TRAINER_VERSION that it was submitted to, and so its results are found by it.
ALTER TABLE studies ADD COLUMN trainer INTEGER NOT NULL DEFAULT 1;
