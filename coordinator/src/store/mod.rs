//! What a coordinator keeps: rows in SQLite, and blobs on disk or in S3.

pub mod blobs;
mod features;
mod migration;
mod records;
mod results;
mod space;
mod studies;

use std::path::Path;

use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ToSql, ToSqlOutput, ValueRef};
use rusqlite::{Connection, OpenFlags, OptionalExtension};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::studies::{DatedFailure, Submission, TaskHistory};

pub type Result<T> = rusqlite::Result<T>;

const SCHEMA: u32 = 5;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("it was written by a newer release of Tenfold")]
    TooNew,
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error("it has schema {0}, which no release wrote")]
    Unreleased(u32),
}

pub struct Db(Connection);

impl Db {
    /// Every commit is on the disk before it returns.
    pub fn open(path: &Path) -> std::result::Result<Self, OpenError> {
        let connection = Connection::open(path)?;
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -65536; PRAGMA wal_autocheckpoint = 8192")?;
        Self::migrate(connection)
    }

    /// Whether the file holds a database with anything in it.
    pub fn has_tables(path: &Path) -> std::result::Result<bool, OpenError> {
        // SQLite would delete the write-ahead log of an empty file.
        if !path.metadata().is_ok_and(|file| file.len() > 0) {
            return Ok(false);
        }
        let sql = "SELECT EXISTS (SELECT 1 FROM sqlite_schema WHERE name = 'studies')";
        Ok(Connection::open(path)?.query_row(sql, (), |row| row.get(0))?)
    }

    pub fn in_memory() -> std::result::Result<Self, OpenError> {
        Self::migrate(Connection::open_in_memory()?)
    }

    /// All of a migration is one transaction, so a failure leaves the database as the earlier
    /// release wrote it.
    fn migrate(connection: Connection) -> std::result::Result<Self, OpenError> {
        connection.execute_batch("PRAGMA foreign_keys = ON")?;
        connection.set_prepared_statement_cache_capacity(64);
        let db = Self(connection);
        let found =
            db.0.query_row("PRAGMA user_version", (), |row| row.get(0))?;
        match found {
            SCHEMA => return Ok(db),
            0 => {
                db.0.execute_batch(concat!("BEGIN;", include_str!("schema-2.sql")))?
            }
            2..SCHEMA => db.begin()?,
            newer if newer > SCHEMA => return Err(OpenError::TooNew),
            other => return Err(OpenError::Unreleased(other)),
        }
        if found < 3 {
            migration::from_schema_2(&db)?;
        }
        if found < 4 {
            db.0.execute_batch(include_str!("schema-4.sql"))?;
        }
        db.0.execute_batch(include_str!("schema-5.sql"))?;
        db.0.pragma_update(None, "user_version", SCHEMA)?;
        db.commit()?;
        Ok(db)
    }

    /// A view of the state as it is now, which later commits do not change and which does not hold
    /// them up.
    pub fn snapshot(path: &Path) -> Result<Self> {
        let db = Self(Connection::open_with_flags(
            path,
            OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        )?);
        db.begin()?;
        Ok(db)
    }

    pub fn begin(&self) -> Result<()> {
        self.execute("BEGIN", ()).map(drop)
    }

    pub fn commit(&self) -> Result<()> {
        self.execute("COMMIT", ()).map(drop)
    }

    /// Some errors have ended the transaction already.
    pub fn roll_back(&self) -> Result<()> {
        if self.0.is_autocommit() {
            Ok(())
        } else {
            self.execute("ROLLBACK", ()).map(drop)
        }
    }

    /// How many rows have been written since it was opened.
    pub fn changes(&self) -> u64 {
        self.0.total_changes()
    }

    pub fn setting(&self, key: &str) -> Result<Option<String>> {
        self.one("SELECT value FROM meta WHERE key = ?", [key], |row| {
            row.get(0)
        })
    }

    pub fn set(&self, key: &str, value: &str) -> Result<()> {
        self.execute("INSERT OR REPLACE INTO meta VALUES (?, ?)", [key, value])
            .map(drop)
    }

    fn execute(&self, sql: &str, params: impl rusqlite::Params) -> Result<usize> {
        self.0.prepare_cached(sql)?.execute(params)
    }

    fn one<T>(
        &self,
        sql: &str,
        params: impl rusqlite::Params,
        read: impl FnOnce(&rusqlite::Row) -> Result<T>,
    ) -> Result<Option<T>> {
        self.0
            .prepare_cached(sql)?
            .query_row(params, read)
            .optional()
    }

    fn all<T, C: FromIterator<T>>(
        &self,
        sql: &str,
        params: impl rusqlite::Params,
        read: impl FnMut(&rusqlite::Row) -> Result<T>,
    ) -> Result<C> {
        self.0
            .prepare_cached(sql)?
            .query_map(params, read)?
            .collect()
    }
}

/// A value in a text column: as JSON, or bare if its JSON is a string.
struct Text<T>(T);

impl<T: Serialize> ToSql for Text<T> {
    fn to_sql(&self) -> Result<ToSqlOutput<'_>> {
        let json = serde_json::to_string(&self.0)
            .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
        Ok(if json == "null" {
            rusqlite::types::Null.into()
        } else {
            json.trim_matches('"').to_owned().into()
        })
    }
}

impl<T: DeserializeOwned> FromSql for Text<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let parsed = match value.as_str_or_null()? {
            None => serde_json::from_value(serde_json::Value::Null),
            Some(json) if json.starts_with(['{', '[']) => serde_json::from_str(json),
            Some(bare) => serde_json::from_value(bare.into()),
        };
        parsed
            .map(Self)
            .map_err(|error| FromSqlError::Other(error.into()))
    }
}

fn text<T: DeserializeOwned>(row: &rusqlite::Row, column: usize) -> Result<T> {
    row.get::<_, Text<T>>(column).map(|text| text.0)
}

fn count(row: &rusqlite::Row, column: usize) -> Result<usize> {
    row.get::<_, u32>(column).map(|count| count as usize)
}
