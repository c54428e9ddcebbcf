//! Telling the database what the configuration says.

use config::Config;
use config::children::Child;
use config::job::{Job, Output, Partitions};
use config::reply::Format;
use futures_util::future::{join, join_all, try_join_all};
use jiff::civil::DateTime;
use readers::shapes::Shapes;
use replies::reply::shapes;
use serde_json::{Value, json};

use super::{Arguments, Database, Result};
use crate::base::console::warn;
use crate::source::files::folder;

/// The partitions that the configuration lists, or the files that `request.file` matches.
pub(super) fn listed_partitions(config: &Config, job: &Job) -> anyhow::Result<Option<Value>> {
    let Some(pattern) = &job.request.file else {
        return Ok(if let Some(Partitions::List(list)) = &job.partitions { Some(list.clone()) } else { None });
    };
    let names =
        folder::list(config.directory(), pattern).map_err(|error| config.refused(job, &format!("{error:#}")))?;
    Ok(Some(names.into()))
}

impl Database {
    pub async fn define_job(&self, config: &Config, job: &Job) -> anyhow::Result<()> {
        let (output, children) = (job.output(), Vec::from_iter(job.children.iter().map(Child::name)));
        let source = async {
            let (name, settings) = (job.source_name(), config.source(job).settings());
            let sql = "SELECT intake.define_source($1, $2)";
            if job.table.is_some() { self.call(sql, &[&name, &settings]).await } else { Ok(()) }
        };
        let sql = "SELECT to_jsonb(name) FROM intake.define_job($1, $2::text::regclass, $3, $4, $5)
                   LEFT JOIN intake.children ON job = $1 AND name <> ALL ($6)";
        let arguments: Arguments =
            &[&job.name, &output.table, &output.key, &output.columns, &output.settings, &children];
        let (source, gone) = join(source, self.call::<Option<String>>(sql, arguments)).await;
        source.map_err(|error| error.blame(|message| config.refused_source(job, message)))?;
        let further = async {
            if gone?.is_some() {
                self.drop_other_children(job, &children).await?;
            }
            self.define_further(job).await
        };
        further.await.map_err(|error| {
            let hint = if error.is_missing_table() { "; pg-intake run --create makes it" } else { "" };
            error.blame(|message| config.refused(job, &format!("{message}{hint}")))
        })
    }

    /// One at a time, since dropping a child also drops the children below it.
    async fn drop_other_children(&self, job: &Job, kept: &[&str]) -> Result<()> {
        let sql = "SELECT to_jsonb(name) FROM intake.children WHERE job = $1 AND name <> ALL ($2) LIMIT 1";
        while let Some(gone) = self.call::<Option<String>>(sql, &[&job.name, &kept]).await? {
            self.call::<()>("SELECT intake.drop_child($1, $2)", &[&job.name, &gone]).await?;
        }
        Ok(())
    }

    async fn define_further(&self, job: &Job) -> Result<()> {
        let also = job.also.iter().map(async |also| {
            let sql = "SELECT intake.define_also($1, $2, $3::text::regclass, $4, $5, $6)";
            let Output { table, key, columns, settings } = job.output_of(also);
            self.call::<()>(sql, &[&job.name, &also.name(), &table, &key, &columns, &settings]).await
        });
        let children = job.children.iter().map(async |child| {
            let sql = "SELECT intake.define_child($1, $2, $3::text::regclass, $4, $5, $6, $7, $8, $9)";
            let (Output { table, key, columns, settings }, parent) = (child.output(), json!(child.parent));
            let (name, records, of) = (child.name(), &child.records, &child.of);
            self.call::<()>(sql, &[&job.name, &name, &table, records, &parent, &key, &columns, &settings, of]).await
        });
        let (also, children) = join(join_all(also), join_all(children)).await;
        also.into_iter().chain(children).collect::<Result<()>>()?;
        if let Some(cases) = &job.cases
            && let Some(index) = self.track_cases(&job.name, cases).await?
        {
            warn(&format!("warning: job \"{}\" scans its table for each case. Run: {index}", job.name));
        }
        Ok(())
    }

    /// Done just before each run, since time and earlier jobs add partitions. Gives how many there are, if it can tell.
    /// With `only_refreshed`, a relation's other rows are not read.
    pub async fn define_partitions(
        &self,
        config: &Config,
        job: &Job,
        only_refreshed: bool,
    ) -> anyhow::Result<Option<u64>> {
        let windows = job.windows.as_ref().map(|windows| &windows.0);
        let listed = listed_partitions(config, job)?;
        let defined: Result<Option<u64>> = match &job.partitions {
            _ if job.table.is_none() || job.each_case.is_some() => Ok(None),
            Some(Partitions::Relation(relation)) => {
                let sql = "SELECT to_jsonb(intake.define_partitions_from($1, $2::text::regclass, $3, $4, $5, $6, $7))";
                self.call(
                    sql,
                    &[
                        &job.name,
                        &relation.from,
                        &relation.key.0,
                        &relation.version,
                        &job.partition_columns(),
                        &windows,
                        &only_refreshed,
                    ],
                )
                .await
            }
            _ => {
                self.call("SELECT to_jsonb(intake.define_partitions($1, $2, $3))", &[&job.name, &listed, &windows])
                    .await
            }
        };
        defined.map_err(|error| error.blame(|message| config.refused(job, message)))
    }

    pub async fn shapes(&self, job: &Job) -> Result<Shapes> {
        let sql = "
            WITH RECURSIVE typed(name, number, type) AS (
                SELECT attname, attnum, atttypid FROM pg_attribute
                WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
                UNION ALL SELECT c.name, c.number, t.typbasetype
                FROM typed c JOIN pg_type t ON t.oid = c.type AND t.typtype = 'd'
            )
            SELECT to_jsonb(ARRAY(
                SELECT jsonb_build_object('name', c.name,
                    'is_nested', t.typcategory IN ('A', 'C') OR t.typname IN ('json', 'jsonb'),
                    'is_in_primary_key', EXISTS (
                        SELECT FROM pg_constraint k
                        WHERE k.conrelid = to_regclass($1) AND k.contype = 'p' AND c.number = ANY (k.conkey)))
                FROM typed c JOIN pg_type t ON t.oid = c.type AND t.typtype <> 'd'))";
        let needs_columns = matches!(job.reply.format(), Format::Xml | Format::Auto | Format::Csv | Format::Xlsx)
            || job.reply.names.is_some();
        let columns = async |output: Output<'_>| self.call(sql, &[&output.table]).await;
        Ok(shapes::of(job, &try_join_all(job.outputs().filter(|_| needs_columns).map(columns)).await?))
    }

    pub async fn reopen_windows(&self, job: &str, times: [Option<DateTime>; 2], deleting: bool) -> Result<()> {
        let [from, until] = times.map(|time| time.map(|time| time.to_string()));
        let sql = "SELECT FROM intake.reopen_windows($1, $2::text::timestamp, $3::text::timestamp, $4)";
        self.call(sql, &[&job, &from, &until, &deleting]).await
    }

    pub async fn reopen(&self, job: &str) -> Result<()> {
        self.call("SELECT intake.reopen($1)", &[&job]).await
    }
}
