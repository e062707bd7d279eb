//! Random commands get the same answer from a plain collection, an indexed one, two sharded ones, and real MongoDB if
//! `SHARDINE_TEST_REFERENCE` names one. `SHARDINE_TEST_CASES` sets their number.

mod data;
mod expressions;
mod filters;
mod pipelines;
mod updates;

use bson::{Bson, Document, doc};
use futures_util::TryStreamExt;
use futures_util::future::join_all;

use self::data::Generator;
use crate::harness::{Cluster, Router, Seeded, bounded, integer, setting};

const DOCUMENTS: i32 = 40;
const CASES_PER_LOAD: u64 = 200;
const DIFFERENCES_SHOWN: usize = 25;

/// Stands for the collection's name in a command.
const ITSELF: &str = "<collection>";

struct Case {
    command: Document,
    is_ordered: bool,
    /// Of equal numbers, such as 1 and 1.0, a group may keep any.
    ignores_number_types: bool,
    /// MongoDB keeps the place of a field that one stage removes and a later one sets, unless it has sent the document
    /// to another process in between.
    ignores_field_order: bool,
}

/// A collection that takes every command.
struct Subject {
    router: Router,
    name: &'static str,
}

/// Each document or value as text, or the error. Which error comes first may depend on the order of the work.
type Answer = Result<Vec<String>, String>;

impl Case {
    fn of(command: Document) -> Case {
        Case { command, is_ordered: false, ignores_number_types: false, ignores_field_order: false }
    }

    fn random(generator: &mut Generator) -> Case {
        let one = doc! { "_id": generator.below(DOCUMENTS) };
        let mut case = match generator.below(20) {
            0..5 => Case::of(doc! { "find": ITSELF, "filter": generator.filter(2) }),
            5..7 => {
                let mut command =
                    doc! { "find": ITSELF, "filter": generator.filter(1), "sort": generator.total_order() };
                command.extend(
                    doc! { "skip": generator.below(3), "limit": generator.below(20), "batchSize": generator.below(20) },
                );
                Case { is_ordered: true, ..Case::of(command) }
            }
            7 => Case::of(doc! { "find": ITSELF, "filter": generator.filter(0), "projection": generator.projection() }),
            8 => Case::of(doc! { "count": ITSELF, "query": generator.filter(2) }),
            9 => {
                let command = doc! { "distinct": ITSELF, "key": generator.plain_path(), "query": generator.filter(1) };
                return Case { ignores_number_types: true, ..Case::of(command) };
            }
            10..14 => return generator.pipeline(),
            14..17 => {
                let stages = [
                    doc! { "$match": one },
                    doc! { "$replaceWith": { "value": generator.expression(), "of": "$$ROOT" } },
                ];
                Case::of(doc! { "aggregate": ITSELF, "pipeline": stages.to_vec(), "cursor": {} })
            }
            _ => {
                let mut command = doc! { "findAndModify": ITSELF, "query": one, "new": true };
                command.extend(
                    generator
                        .update()
                        .into_iter()
                        .map(|(name, value)| (if name == "u" { "update".into() } else { name }, value)),
                );
                Case::of(command)
            }
        };
        case.command.extend(generator.chance(0.15).then(|| ("collation".to_owned(), generator.collation())));
        case
    }

    fn describe(&self, value: &Bson) -> String {
        let number = |kind: &str, number: f64| match self.ignores_number_types {
            true => format!("{:.13e}", number + 0.0),
            false => format!("{kind}({number:.13e})"),
        };
        match value {
            Bson::Document(fields) => {
                let mut fields: Vec<_> =
                    fields.iter().map(|(name, value)| format!("{name}: {}", self.describe(value))).collect();
                if self.ignores_field_order {
                    fields.sort();
                }
                format!("{{{}}}", fields.join(", "))
            }
            Bson::Array(items) => {
                format!("[{}]", items.iter().map(|item| self.describe(item)).collect::<Vec<_>>().join(", "))
            }
            Bson::Double(double) => number("double", *double),
            Bson::Decimal128(decimal) => number("decimal", decimal.to_string().parse().unwrap()),
            Bson::Int32(integer) if self.ignores_number_types => number("", f64::from(*integer)),
            Bson::Int64(integer) if self.ignores_number_types => number("", *integer as f64),
            Bson::Int64(integer) => format!("long({integer})"),
            other => other.to_string(),
        }
        .replace("0000000000000e", "e")
    }
}

fn named(value: &Bson, name: &str) -> Bson {
    match value {
        Bson::String(text) if text == ITSELF => name.into(),
        Bson::Document(fields) => {
            Bson::Document(fields.iter().map(|(field, value)| (field.clone(), named(value, name))).collect())
        }
        Bson::Array(items) => items.iter().map(|item| named(item, name)).collect(),
        other => other.clone(),
    }
}

impl Subject {
    async fn answer(&self, case: &Case) -> Answer {
        let Bson::Document(command) = named(&case.command.clone().into(), self.name) else { unreachable!() };
        let (database, kind) = (self.router.database(), case.command.keys().next().unwrap().as_str());
        let values = async {
            if matches!(kind, "find" | "aggregate") {
                return database.run_cursor_command(command).await?.map_ok(Bson::Document).try_collect().await;
            }
            let mut reply = database.run_command(command).await?;
            Ok(match (kind, reply.remove("values"), reply.remove("value")) {
                (_, Some(Bson::Array(values)), _) => values,
                (_, _, Some(document)) => vec![document],
                _ => vec![integer(&reply, "n").into()],
            })
        };
        let values: Vec<Bson> = bounded("a case", values)
            .await
            .map_err(|error: mongodb::error::Error| format!("{:.200}", error.kind.to_string()))?;
        let mut described: Vec<_> = values.iter().map(|value| case.describe(value)).collect();
        if !case.is_ordered {
            described.sort();
        }
        Ok(described)
    }

    async fn load(&self, documents: &[Document]) {
        self.router.collection(self.name).delete_many(doc! {}).await.unwrap();
        self.router.insert(self.name, documents).await;
    }
}

fn difference(expected: &Answer, found: &Answer) -> Option<String> {
    match (expected, found) {
        (Err(_), Err(_)) => None,
        (Ok(expected), Ok(found)) => (expected != found).then(|| {
            let lone = |these: &[String], those: &[String]| these.iter().find(|one| !those.contains(one)).cloned();
            let misplaced = expected.iter().zip(found).find(|(a, b)| a != b).map(|(a, b)| (a.clone(), b.clone()));
            let (wanted, given) = match (lone(expected, found), lone(found, expected)) {
                (None, None) => misplaced.unwrap_or_default(),
                (wanted, given) => (wanted.unwrap_or_default(), given.unwrap_or_default()),
            };
            format!("{} values, with {wanted:.700}\n    against {}, with {given:.700}", expected.len(), found.len())
        }),
        _ => Some(format!("{:.700}\n    against {:.700}", format!("{expected:?}"), format!("{found:?}"))),
    }
}

async fn subjects(cluster: &Cluster) -> Vec<Subject> {
    let keys = [
        doc! { "a": 1 },
        doc! { "a.b": -1, "_id": 1 },
        doc! { "n": 1, "b": -1 },
        doc! { "k": "hashed" },
        doc! { "c.$**": 1 },
    ];
    let mut indexes: Vec<_> = keys.into_iter().map(|key| doc! { "key": key }).collect();
    indexes.extend([
        doc! { "key": { "b.a": 1 }, "sparse": true },
        doc! { "key": { "b": 1 }, "partialFilterExpression": { "b": { "$gt": 0 } } },
        doc! { "key": { "s": 1, "a": 1 }, "collation": { "locale": "en", "strength": 1 } },
    ]);
    indexes.iter_mut().enumerate().for_each(|(place, index)| _ = index.insert("name", place.to_string()));
    cluster.shard_at("ranged", &[-1, 1, 3], &[0, 1, 2, 0]).await;
    cluster.split("ranged", doc! { "k": "a" }).await;
    cluster.move_chunk("ranged", doc! { "k": "a" }, "shard1").await;
    cluster.shard("hashed", doc! { "_id": "hashed" }).await;
    for name in ["indexed", "hashed"] {
        cluster.run(doc! { "createIndexes": name, "indexes": &indexes }).await;
    }
    let own = ["plain", "indexed", "ranged", "hashed"].map(|name| Subject { router: Router::clone(cluster), name });
    let mut subjects = Vec::from(own);
    if let Ok(address) = std::env::var("SHARDINE_TEST_REFERENCE") {
        // Runs with different seeds can share one MongoDB.
        let name = format!("shardine_differential_{}", setting("SHARDINE_TEST_SEED").unwrap_or_default()).leak();
        subjects.push(Subject { router: Router::connect(&address).await, name });
    }
    subjects
}

#[tokio::test]
async fn every_layout_gives_the_same_answers() {
    let (mut seeded, cluster) = (Seeded::from_environment(), Cluster::start(3).await);
    let (subjects, cases) = (subjects(&cluster).await, setting("SHARDINE_TEST_CASES").unwrap_or(1500));
    let (mut differences, mut run, mut answered, mut since_load) = (Vec::new(), 0, 0, CASES_PER_LOAD);
    while seeded.next_step(cases) && differences.len() < DIFFERENCES_SHOWN {
        let generator = &mut Generator(&mut seeded.rng);
        if since_load == CASES_PER_LOAD {
            let documents: Vec<_> = (0..DOCUMENTS).map(|id| generator.document(id)).collect();
            join_all(subjects.iter().map(|subject| subject.load(&documents))).await;
            since_load = 0;
        }
        let case = Case::random(generator);
        let answers = join_all(subjects.iter().map(|subject| subject.answer(&case))).await;
        (run, since_load) = (run + 1, since_load + 1);
        answered += u64::from(answers[0].as_ref().is_ok_and(|values| !values.is_empty()));
        let mut others = subjects.iter().zip(&answers).skip(1);
        if let Some((other, shown)) =
            others.find_map(|(other, answer)| Some((other.name, difference(&answers[0], answer)?)))
        {
            differences.push(format!("{other}: {}\n    plain: {shown}", case.command));
            // After an update, the collections may no longer be alike.
            since_load = CASES_PER_LOAD;
        }
    }
    eprintln!("{run} cases on {} collections, of which {answered} gave something", subjects.len());
    assert!(differences.is_empty(), "\n{}", differences.join("\n"));
    assert!(answered > run / 2, "only {answered} cases gave something");
}
