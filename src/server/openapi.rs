//! `/openapi.json`, from the table of routes and the types that serve them.

use actix_web::http::{Method, StatusCode};
use serde_json::{Map, Value, json};
use utoipa::{
    IntoParams, ToSchema,
    openapi::{RefOr, Schema, path::ParameterIn},
};

use super::{
    answers::Done,
    listings::Listing,
    operations::Operation,
    refusal::{RefusalBody, STATUSES},
    routes::{JSON, Route},
};

type Schemas = Vec<(String, RefOr<Schema>)>;

/// What the types of one route say about it.
pub struct Description {
    pub operation: &'static str,
    /// OpenAPI's operation object, without what all routes share.
    object: Value,
    schemas: Schemas,
}

impl Description {
    pub fn of_operation<O: Operation>() -> Self {
        let mut schemas = Schemas::new();
        let mut body = content::<O>(&mut schemas);
        body["required"] = true.into();
        let object = json!({
            "description": body["description"],
            "requestBody": body,
            "responses": { "200": content::<O::Answer>(&mut schemas) },
        });
        Self { operation: O::NAME, object, schemas }
    }

    pub fn of_listing<L: Listing>() -> Self {
        let mut schemas = Schemas::new();
        let page = content::<L>(&mut schemas);
        let object = json!({
            "description": page["description"],
            "parameters": L::Query::into_params(|| Some(ParameterIn::Query)),
            "responses": { "200": page },
        });
        Self { operation: L::NAME, object, schemas }
    }
}

pub fn document(routes: &[Route]) -> Value {
    let mut schemas = Schemas::new();
    let refusal = content::<RefusalBody>(&mut schemas);
    let mut paths = probes(&content::<Done>(&mut schemas), &refusal);
    for route in routes {
        let (Some(description), Some(role)) = (&route.description, route.role) else { continue };
        let mut object = description.object.clone();
        object["operationId"] = description.operation.into();
        object["summary"] =
            object["description"].as_str().and_then(|text| text.lines().next()).into();
        // The empty requirement stands for a server without tokens.
        object["security"] = json!([{ "token": [role.name()] }, {}]);
        for (status, codes) in STATUSES.iter().filter(|(status, _)| can_answer(route, *status)) {
            object["responses"][status.as_str()] = refused(&refusal, *status, codes);
        }
        paths[route.path] = json!({ route.method.as_str().to_ascii_lowercase(): object });
        schemas.extend(description.schemas.iter().cloned());
    }
    let schemas: Map<_, _> =
        schemas.into_iter().map(|(name, schema)| (name, with_rows_rule(json!(schema)))).collect();
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "rowlock",
            "version": env!("CARGO_PKG_VERSION"),
            "description": env!("CARGO_PKG_DESCRIPTION"),
            "license": { "name": env!("CARGO_PKG_LICENSE") },
        },
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": { "token": {
                "type": "http",
                "scheme": "bearer",
                "description": "Needed if the server has tokens. Admin includes lock, and lock includes read.",
            } },
        },
    })
}

/// A request or response object for a JSON `T`, whose schemas are added to `schemas`.
fn content<T: ToSchema>(schemas: &mut Schemas) -> Value {
    schemas.push((T::name().into_owned(), T::schema()));
    T::schemas(schemas);
    json!({
        "description": json!(T::schema())["description"],
        "content": { JSON: { "schema": { "$ref": format!("#/components/schemas/{}", T::name()) } } },
    })
}

fn can_answer(route: &Route, status: StatusCode) -> bool {
    match status {
        StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => false,
        StatusCode::REQUEST_TIMEOUT
        | StatusCode::CONFLICT
        | StatusCode::PAYLOAD_TOO_LARGE
        | StatusCode::GATEWAY_TIMEOUT => route.method == Method::POST,
        _ => true,
    }
}

fn refused(refusal: &Value, status: StatusCode, codes: &[&str]) -> Value {
    let mut response = refusal.clone();
    response["description"] = format!("Refused with `{}`.", codes.join("`, `")).into();
    if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
        response["headers"] = json!({ "Retry-After": { "schema": { "type": "integer" } } });
    }
    response
}

fn probes(done: &Value, refusal: &Value) -> Value {
    let probe = |operation: &str, summary: &str| {
        json!({ "get": {
            "operationId": operation,
            "summary": summary,
            "responses": { "200": done, "403": refusal, "503": refusal },
        } })
    };
    json!({
        "/healthz": probe("healthz", "Succeeds while the coordinator runs, with or without its database."),
        "/readyz": probe("readyz", "Succeeds if requests are admitted and a writable database answers."),
    })
}

/// Adds what two optional fields cannot say: exactly one of `lock_key` and `rows` is given.
fn with_rows_rule(mut schema: Value) -> Value {
    if schema.pointer("/properties/lock_key").is_some() {
        schema["oneOf"] = json!([
            { "required": ["lock_key"], "properties": { "lock_key": { "type": "string" } } },
            { "required": ["rows"], "properties": { "rows": { "type": "array" } } },
        ]);
    }
    schema
}
