//! Status, the report and the metrics.

mod browser;
mod expectations;
mod metrics;
mod morning;
mod report;
mod unmeasured;

use intake_tests::database::{Database, literal};
use intake_tests::driver::Driver;
use intake_tests::sites::items;

use crate::audits::audit;
use crate::checks::ping;
use crate::jobs::defined;
