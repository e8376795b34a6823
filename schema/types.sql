-- Centavos by name: {"meal": 1200, "meal:held": 300}. A zero balance is left out.
CREATE DOMAIN balances AS jsonb CONSTRAINT balances_not_negative CHECK (
    jsonb_typeof(value) = 'object' AND NOT value @? 'strict $.* ? (@ < 0 || @.type() != "number")'
);
