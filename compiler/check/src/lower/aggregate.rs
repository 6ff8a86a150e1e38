//! Lowers `<<<`, the extractors and histograms. An aggregate stores only the fields that these ask for.

use rtap_ir::builder::STRING;
use rtap_ir::{BinaryOp, Extractor, Field, GlobalId, Intrinsic, Op, Span, Type, Value};
use rtap_syntax::Diagnostic;
use rtap_syntax::ast::{Expr, Histogram, TypeName};

use super::Lowerer;
use super::body::Typed;
use super::variable::{Assignable, Variable};

/// An aggregate, with its keys evaluated.
pub struct Element {
    id: GlobalId,
    keys: Vec<Value>,
}

/// The nth histogram of an aggregate.
pub struct Buckets(Element, u8);

impl Lowerer<'_, '_> {
    fn aggregate(&mut self, place: &Assignable) -> Option<Element> {
        let Variable::Global(id, keys) = &place.variable else {
            let error =
                Diagnostic::error(format!("the aggregate `{}` is not declared", place.name.text))
                    .at(place.span);
            self.error(error.note(format!(
                "aggregates are always global: add `global {}` at the top of the script",
                place.name.text
            )));
            return None;
        };
        self.use_as_aggregate(*id, place.span);
        Some(Element { id: *id, keys: keys.clone() })
    }

    fn read_aggregate(&mut self, expr: &Expr) -> Option<Element> {
        let place = self.place(expr, false)?;
        self.aggregate(&place).inspect(|element| self.global(element.id).read = true)
    }

    pub(super) fn sample(&mut self, place: &Assignable, value: &Typed) {
        self.expect_named(
            TypeName::Long,
            value,
            "a sample",
            "to count by a string, make it a key: `counts[name] <<< 1`",
        );
        if let Some(Element { id, keys }) = self.aggregate(place) {
            self.at(place.span).change(Op::Sample(id), id, &keys, value.value, place.span);
        }
    }

    pub(super) fn need_extractor(&mut self, id: GlobalId, extractor: Extractor, span: Span) {
        self.use_as_aggregate(id, span);
        let statistics = &mut self.global(id).statistics;
        statistics.sum |=
            matches!(extractor, Extractor::Sum | Extractor::Avg | Extractor::Variance);
        statistics.min |= extractor == Extractor::Min;
        statistics.max |= extractor == Extractor::Max;
        statistics.squares |= extractor == Extractor::Variance;
    }

    fn field(&mut self, element: &Element, field: Field) -> Value {
        self.build().value(Op::Extract(element.id, field), &element.keys, Type::Long)
    }

    /// The count, which must not be 0 for there to be `what`.
    fn nonzero_count(&mut self, element: &Element, what: &str) -> Value {
        let count = self.field(element, Field::Count);
        let name = self.global(element.id).name.text.clone();
        self.ensure(
            count,
            &format!("empty aggregate: `{name}` has no samples, so no {what}; test @count first"),
        );
        count
    }

    pub(super) fn extract(&mut self, extractor: Extractor, aggregate: &Expr, span: Span) -> Typed {
        let Some(element) = self.read_aggregate(aggregate) else { return self.placeholder(span) };
        self.at(span).need_extractor(element.id, extractor, span);
        let value = match extractor {
            Extractor::Count => self.field(&element, Field::Count),
            Extractor::Sum => self.field(&element, Field::Sum),
            Extractor::Min | Extractor::Max => {
                let (field, what) = if extractor == Extractor::Min {
                    (Field::Min, "@min")
                } else {
                    (Field::Max, "@max")
                };
                self.nonzero_count(&element, what);
                self.field(&element, field)
            }
            Extractor::Avg => {
                let (count, sum) =
                    (self.nonzero_count(&element, "@avg"), self.field(&element, Field::Sum));
                self.build().binary(BinaryOp::Div, sum, count)
            }
            Extractor::Variance => {
                let mut values = vec![self.nonzero_count(&element, "@variance")];
                values.extend(
                    [Field::Sum, Field::SquaresHigh, Field::SquaresLow]
                        .map(|field| self.field(&element, field)),
                );
                let args: Vec<Typed> = values
                    .into_iter()
                    .map(|value| self.typed(value, TypeName::Long, span))
                    .collect();
                self.call_stdlib("__variance", &args, span).value
            }
        };
        self.typed(value, TypeName::Long, span)
    }

    /// `share` is a number of hundredths, or a part and a whole.
    pub(super) fn percentile(&mut self, aggregate: &Expr, share: &[Expr], span: Span) -> Typed {
        let shape = rtap_ir::Histogram::Fine;
        let Some(buckets) =
            self.histogram_buckets(&Histogram { aggregate: aggregate.clone(), shape, span })
        else {
            return self.placeholder(span);
        };
        let mut share: Vec<Value> = share.iter().map(|it| self.long(it, "a share")).collect();
        share.push(self.at(span).build().long(100));
        let element = &buckets.0;
        [Extractor::Min, Extractor::Max]
            .into_iter()
            .for_each(|it| self.need_extractor(element.id, it, span));
        let count = self.nonzero_count(element, "@percentile");
        let [least, most] = [Field::Min, Field::Max].map(|field| self.field(element, field));
        let call = |this: &mut Self, name, values: &[Value]| {
            let args: Vec<Typed> =
                values.iter().map(|&it| this.typed(it, TypeName::Long, span)).collect();
            this.call_stdlib(name, &args, span)
        };
        let rank = call(self, "__percentile_rank", &[count, share[0], share[1]]).value;
        let [first, last] = [least, most].map(|it| call(self, "__fine_bucket", &[it]).value);

        let mut builder = self.build();
        let zero = builder.long(0);
        let [bucket, before] = builder.enter_loop([first, zero]);
        self.body.block = builder.block;
        let (samples, mut builder) = (self.bucket_count(&buckets, bucket), self.build());
        let (next, through) = (
            builder.immediate(BinaryOp::Add, bucket, 1),
            builder.binary(BinaryOp::Add, before, samples),
        );
        let (is_short, has_more) = (
            builder.binary(BinaryOp::Lt, through, rank),
            builder.binary(BinaryOp::Lt, bucket, last),
        );
        let again = builder.binary(BinaryOp::And, is_short, has_more);
        builder.leave_loop(again, &[next, through]);
        self.body.block = builder.block;
        call(self, "__percentile", &[bucket, rank, count, least, most])
    }

    pub(super) fn histogram_buckets(&mut self, histogram: &Histogram) -> Option<Buckets> {
        let element = self.read_aggregate(&histogram.aggregate)?;
        let shapes = &mut self.at(histogram.span).global(element.id).statistics.histograms;
        if !shapes.contains(&histogram.shape) {
            shapes.push(histogram.shape);
        }
        let nth = shapes.iter().take_while(|&&shape| shape != histogram.shape).count();
        let too_many = || {
            Diagnostic::error("an aggregate has at most 256 shapes of histogram").at(histogram.span)
        };
        Some(Buckets(element, u8::try_from(nth).map_err(|_| self.error(too_many())).ok()?))
    }

    pub(super) fn bucket_count(&mut self, Buckets(element, nth): &Buckets, index: Value) -> Value {
        self.build().value(
            Op::Extract(element.id, Field::Bucket(*nth)),
            &[element.keys.as_slice(), &[index]].concat(),
            Type::Long,
        )
    }

    pub(super) fn bucket(&mut self, histogram: &Histogram, index: &Expr, span: Span) -> Typed {
        let Some(buckets) = self.histogram_buckets(histogram) else {
            return self.placeholder(span);
        };
        let (index, count) = (self.long(index, "the index of a bucket"), histogram.shape.buckets());
        let exists = self.at(span).build().immediate(BinaryOp::UnsignedLt, index, count as i64);
        self.ensure(
            exists,
            &format!("histogram index out of range: the buckets are 0 to {}", count - 1),
        );
        let value = self.bucket_count(&buckets, index);
        self.typed(value, TypeName::Long, span)
    }

    pub(super) fn histogram_text(&mut self, histogram: &Histogram) -> Typed {
        let Some(Buckets(element, nth)) = self.histogram_buckets(histogram) else {
            return self.placeholder(histogram.span);
        };
        self.nonzero_count(&element, "histogram");
        let (start, step) = match histogram.shape {
            rtap_ir::Histogram::Log | rtap_ir::Histogram::Fine => (0, 0),
            rtap_ir::Histogram::Linear { start, step, .. } => (start, step),
        };
        let mut builder = self.build();
        let args = [
            builder.value(Op::Buckets(element.id, nth), &element.keys, STRING),
            builder.long(start),
            builder.long(step),
        ];
        let text = builder.ask(Intrinsic::HistogramText, &args);
        self.typed(text, TypeName::String, histogram.span)
    }
}
